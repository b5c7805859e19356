// Powers of a primitive 2N-th root of unity, from which both back ends build their tables.
//
// The transform is a binary tree. Node 1 is the whole limb, and node n splits into 2n and 2n + 1
// with the twiddle psi^reverse(n). Row r of the N / 256 rows is node N / 256 + r.
//
// The last four layers would need N twiddles. Instead, column c of a row at node n is multiplied
// by psi^(reverse(128 n) * (c mod 16)), after which those layers are the same for every row.
#pragma once

#include <vector>

#include "common/order.hpp"

namespace fhe {

class Roots {
 public:
  // The inverse direction uses the inverse root, and leaves out the division by N.
  Roots(int log_n, const Modulus& q, Word psi, bool forward) : log_n_(log_n), powers_(2 << log_n) {
    const Constant step = q.constant(forward ? psi : q.invert(psi));
    powers_[0] = 1;
    for (std::size_t i = 1; i < powers_.size(); i++) powers_[i] = q.mul(powers_[i - 1], step);
  }

  Word power(Word exponent) const { return powers_[exponent & (powers_.size() - 1)]; }
  Word exponent(int node) const { return reverse_bits(node, log_n_); }
  Word twiddle(int node) const { return power(exponent(node)); }
  Word row_twist(int node, int column) const { return power(exponent(128 * node) * column); }

  // Twiddle `index`, from 1 to 15, of the four layers below `node`. With `depth` under 4 the first
  // layers are left out, and the 16 values are 16 >> depth separate transforms.
  Word stage_twiddle(int node, int index, int depth = 4) const {
    int blocks = 1;
    while (2 * blocks <= index) blocks *= 2;
    const int live = blocks >> (4 - depth);
    return live ? twiddle(node * live + index % live) : 1;
  }

 private:
  int log_n_;
  std::vector<Word> powers_;
};

}  // namespace fhe
