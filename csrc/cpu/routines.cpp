// Compiled once for each instruction set, with FHE_ISA as the namespace.
#include "cpu/routines.hpp"

#include "cpu/lanes.hpp"
#include "cpu/transform.hpp"

#define FHE_QUOTE(name) #name
#define FHE_NAME(name) FHE_QUOTE(name)

namespace fhe::cpu::FHE_ISA {
namespace {

void run(const Operation& operation, Site site) {
  std::visit(
      [&](const auto op) {
        const int sites = site.n / op.extent().words;
        for (site.index = 0; site.index < sites; site.index += kLanes) {
          op.template apply<Lanes>(site);
        }
      },
      operation);
}

void multiply(Word* out, const Word* in, int n, const Modulus q, Constant factor) {
  for (int i = 0; i < n; i += kLanes) q.mul(Lanes::load(in + i), factor).store(out + i);
}

void forward(Word* out, const Word* in, int n, const Modulus& q, const Twiddles& tables) {
  multiply(out, in, n, q, {1, q.reciprocal});
  Transform<true>{q, tables, n / kRow}.descend(out, n, 1);
}

void inverse(Word* out, const Word* in, int n, const Modulus& q, const Twiddles& tables,
             Constant factor) {
  multiply(out, in, n, q, factor);
  Transform<false>{q, tables, n / kRow}.descend(out, n, 1);
  for (int i = 0; i < n; i += kLanes) q.below_q(Lanes::load(out + i)).store(out + i);
}

void overflow(Word* out, const Word* const* y, const Limb* sources, int count, int n) {
  for (int i = 0; i < n; i += kLanes) {
    Lanes sum(overflow_start(count));
    for (int k = 0; k < count; k++) {
      sum = sum + mul_high(Lanes::load(y[k] + i), Lanes(sources[k].fraction));
    }
    (sum >> kFractionBits).store(out + i);
  }
}

// Twelve products below 2^30 q keep the high word under 3q, and its reduction under 4q.
template <class Second>
void sum_products(Word* out, const Word* const* a, Second second, int count, int n,
                  const Modulus q) {
  constexpr int kTerms = 12;
  for (int i = 0; i < n; i += kLanes) {
    Lanes total(0);
    for (int first = 0; first < count; first += kTerms) {
      Sums sums;
      for (int k = first; k < count && k < first + kTerms; k++) {
        sums.add_product(Lanes::load(a[k] + i), second(k, i));
      }
      total = q.below_2q(total) + q.below_2q(q.montgomery(sums.high(), sums.low()));
    }
    q.mul(total, q.radix).store(out + i);
  }
}

void combine(Word* out, const Word* const* a, const Word* b, int count, int n, const Modulus& q) {
  sum_products(out, a, [b](int k, int) { return Lanes(b[k]); }, count, n, q);
}

void dot(Word* out, const Word* const* a, const Word* const* b, int count, int n,
         const Modulus& q) {
  sum_products(out, a, [b](int k, int i) { return Lanes::load(b[k] + i); }, count, n, q);
}

void scaled_minus(Word* out, const Word* x, Constant factor, int n, const Modulus& modulus) {
  const Modulus q = modulus;
  for (int i = 0; i < n; i += kLanes) {
    q.sub(q.mul(Lanes::load(x + i), factor), Lanes::load(out + i)).store(out + i);
  }
}

}  // namespace

const Routines kRoutines{FHE_NAME(FHE_ISA), run,     forward, inverse,
                         overflow,          combine, dot,     scaled_minus};

}  // namespace fhe::cpu::FHE_ISA
