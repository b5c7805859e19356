#include "cuda/tables.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/roots.hpp"

namespace fhe::cuda {
namespace {

// What a tensor-core engine stores for a constant; see units.cuh.
Word plane_of(ProductEngine engine, Word constant, int plane, const Modulus& q) {
  if (engine == ProductEngine::Fp64) return q.mul(constant, q.radix) >> 15 * plane & 0x7fff;
  Word bytes = 0;
  for (int k = 0; k < 4; k++) {
    bytes |= Word((Wide(constant) << 16) % q.value >> 8 * plane & 0xff) << 8 * k;
    constant = Word((Wide(constant) << 8) % q.value);
  }
  return bytes;
}

class TableBuilder {
 public:
  TableBuilder(int log_n, const Modulus& q, Word root, bool forward)
      : log_n_(log_n),
        rows_(1 << (log_n - kLogRow)),
        q_(q),
        forward_(forward),
        factor_(forward ? 1 : q.invert(1 << log_n)),
        roots_(log_n, q, root, forward) {}

  PrimeTables prime() const {
    PrimeTables t{};
    const bool tall = rows_ > 256;
    const int depth = std::min(log_n_ - kLogRow - 4, 4);
    fill(t.column_first, true, depth, [&](int half) { return tall ? 2 + half : 1; });
    for (int half = 0; half < 2; half++) {
      fill(t.column_second[half], false, 4,
           [&](int i) { return rows_ / 16 + (16 * half + i) % (rows_ / 16); });
    }
    fill(t.row_second, false, 4, [](int i) { return i; });
    for (int node = 1; node < 32; node++)
      t.top[node / 2].at[node % 2] = layered(node, roots_.twiddle(node));
    fill(t.column_first_matrix, true, depth);
    fill(t.row_first_matrix, true, 4);
    fill(t.second_matrix, false, 4);
    return t;
  }

  RowTables rows(int tile) const {
    RowTables t;
    const int first = rows_ + 4 * tile;
    fill(t.first, true, 4, [&](int row) { return first + row; });
    for (int vector = 0; vector < 64; vector++) {
      const int node = first + vector % 4;
      const Word twist = row_twist(node, vector / 4);
      t.twist[vector] = {q_.constant(twist), q_.constant(Wide(twist) * roots_.twiddle(node))};
    }
    return t;
  }

  // With the matrix of the stage at `node`, and the twiddles of 16 nodes from `first` on.
  SlabTables slab(int node, int first) const {
    SlabTables t;
    const auto theta = [&](int at) { return roots_.exponent(8 * at); };
    for (int i = 0; i < 256; i++) {
      const int vector = i / 16, e = i % 16;
      t.powers[e / 2 % 2][4 * vector + e / 4].at[e % 2] =
          q_.constant(roots_.power((theta(first + vector) - theta(1)) * e));
      t.twist[i / 2].at[i % 2] = q_.constant(row_twist(first + vector, e));
    }
    for (int i = 0; i < 256; i++) {
      const int step = i / 128, half = i / 64 % 2, b = i / 32 % 2, lane = i % 32;
      const int input = tensor_element(false, lane % 4, 2 * step + b);
      const int output = tensor_element(false, lane / 8, 2 * half + lane / 4 % 2);
      const Word entry = q_.product(matrix_entry(input, output, 4),
                                    roots_.power(theta(node) * (forward_ ? input : output)));
      for (int p = 0; p < 4; p++)
        t.matrix[(i / 64 * 4 + p) * 64 + i % 64] = plane_of(ProductEngine::Int8, entry, p, q_);
    }
    return t;
  }

 private:
  Word row_twist(int node, int column) const {
    return q_.product(roots_.row_twist(node, column), factor_);
  }

  Constant layered(int index, Word w) const {
    Constant twiddle = q_.constant(w);
    if (forward_ && is_signed(index) && twiddle.quotient >> 31) twiddle.value -= q_.value;
    return twiddle;
  }

  template <int Vectors, class Node>
  void fill(StageTwiddles<Vectors>& t, bool strided, int depth, Node node_of) const {
    for (int vector = 0; vector < Vectors; vector++) {
      const int node = node_of(vector);
      const Word theta = roots_.exponent((node << depth) / 2);
      for (int i = 0; i < 16; i++) {
        const int element = tensor_element(strided, i / 4, i % 4) % (1 << depth);
        t.layered[i / 2][vector].at[i % 2] = layered(i, roots_.stage_twiddle(node, i, depth));
        t.powers[i / 2][vector].at[i % 2] = q_.constant(roots_.power(theta * element));
      }
    }
  }

  // Cyclic transforms of 2^depth points, side by side, with bit-reversed results.
  Word matrix_entry(int input, int output, int depth) const {
    if (input >> depth != output >> depth) return 0;
    const int coefficient = forward_ ? input : output, point = forward_ ? output : input;
    return roots_.power(coefficient * reverse_bits(point, depth) << (log_n_ + 1 - depth));
  }

  void fill(StageMatrix& m, bool strided, int depth) const {
    for (int half = 0; half < 2; half++) {
      for (int lane = 0; lane < 32; lane++) {
        const int output = tensor_element(strided, lane / 8, 2 * half + lane / 4 % 2);
        for (int e = 0; e < 4; e++) {
          const Word entry = matrix_entry(tensor_element(strided, lane % 4, e), output, depth);
          for (int p = 0; p < 4; p++)
            m.int8[half][p][lane].at[e] = plane_of(ProductEngine::Int8, entry, p, q_);
          for (int p = 0; p < 2; p++)
            m.fp64[half][p][lane].at[e] = plane_of(ProductEngine::Fp64, entry, p, q_);
        }
      }
    }
  }

  int log_n_, rows_;
  Modulus q_;
  bool forward_;
  Word factor_;
  Roots roots_;
};

Word high_word(double x) {
  Wide bits;
  std::memcpy(&bits, &x, sizeof bits);
  return Word(bits >> 32);
}

// The group of targets from `first`, with zeros beyond the job's edges.
void append_group(std::vector<Quad>& out, const ConversionPlan& plan, const Job& job, int first,
                  ProductEngine engine) {
  const int terms = job.sources + 1;
  const auto entry = [&](int row, int term, int plane) -> Word {
    const int target = first + row;
    if (target >= job.targets || term >= terms) return 0;
    const Modulus& q = plan.targets[job.first_target + target].q;
    const Word constant = plan.matrix[job.first_entry + target * terms + term];
    if (engine == ProductEngine::Cuda) return q.mul(constant, q.radix);
    const Word bits = plane_of(engine, constant, plane, q);
    return engine == ProductEngine::Fp64 ? high_word(bits) : bits;
  };
  if (engine == ProductEngine::Cuda) {
    for (int term = 0; term < terms; term++) {
      for (int row = 0; row < kGroup; row += 4) {
        out.push_back({entry(row, term, 0), entry(row + 1, term, 0), entry(row + 2, term, 0),
                       entry(row + 3, term, 0)});
      }
    }
    return;
  }
  for (int step = 0; step < terms; step += 8) {
    for (int plane = 0; plane < (engine == ProductEngine::Int8 ? 4 : 2); plane += 2) {
      for (int lane = 0; lane < 32; lane++) {
        const int row = lane / 4, term = step + lane % 4;
        out.push_back({entry(row, term, plane), entry(row, term + 4, plane),
                       entry(row, term, plane + 1), entry(row, term + 4, plane + 1)});
      }
    }
  }
}

// Targets past the job's last repeat it.
void append_strip_group(std::vector<Quad>& out, const ConversionPlan& plan, const Job& job,
                        int first, const std::vector<StageTwiddles<2>>& first_stages) {
  const int terms = job.sources + 1, steps = plan.most_sources() / 8 + 1;
  const std::size_t planes = out.size(), moduli = planes + 128 * steps;
  out.resize(moduli + 9 * kGroup);
  for (int g = 0; g < kGroup; g++) {
    const int target = std::min(first + g, job.targets - 1);
    const Limb& limb = plan.targets[job.first_target + target];
    const auto& twiddles = first_stages[limb.prime].layered;
    for (int i = 0; i < 2 * terms; i++) {
      const int half = i / terms, term = i % terms;
      Word constant = plan.matrix[job.first_entry + target * terms + term];
      if (half) constant = limb.q.mul(constant, twiddles[0][0].at[1]);
      Quad* lane = &out[planes + 64 * (half * steps + term / 8) + 4 * g + term / 2 % 4];
      for (int p = 0; p < 4; p++) {
        lane[p / 2 * 32].at[term % 2 * 2 + p % 2] =
            plane_of(ProductEngine::Int8, constant, p, limb.q);
      }
    }
    std::memcpy(&out[moduli + g], &limb.q, sizeof(Quad));
    for (int p = 0; p < 8; p++)
      std::memcpy(&out[moduli + (p + 1) * kGroup + g], twiddles[p], sizeof(Quad));
  }
}

template <class Append>
std::vector<Quad> each_group(const ConversionPlan& plan, std::vector<Job>& jobs, Append append) {
  std::vector<Quad> quads;
  for (const Job& job : plan.jobs) {
    jobs.push_back(job);
    jobs.back().first_entry = int(quads.size());
    for (int first = 0; first < job.targets; first += kGroup) append(quads, job, first);
  }
  return quads;
}

}  // namespace

HostTables transform_tables(const RingShape& ring, const std::vector<Word>& roots) {
  HostTables tables;
  for (std::size_t i = 0; i < ring.moduli.size(); i++) {
    for (bool forward : {true, false}) {
      const TableBuilder builder(ring.log_n, ring.moduli[i], roots.at(i), forward);
      tables.primes.push_back(builder.prime());
      for (int tile = 0; tile < ring.n / kRowTile; tile++)
        tables.rows.push_back(builder.rows(tile));
    }
  }
  return tables;
}

std::vector<SlabTables> slab_tables(const RingShape& ring, const std::vector<Word>& roots) {
  std::vector<SlabTables> tables;
  for (std::size_t i = 0; i < ring.moduli.size(); i++) {
    for (bool forward : {true, false}) {
      const TableBuilder builder(ring.log_n, ring.moduli[i], roots.at(i), forward);
      tables.push_back(builder.slab(1, 0));
      for (int node = ring.n / kSlab; node < 2 * ring.n / kSlab; node++)
        tables.push_back(builder.slab(node, 16 * node));
    }
  }
  return tables;
}

std::vector<Quad> conversion_matrices(const ConversionPlan& plan, ProductEngine engine,
                                      std::vector<Job>& jobs) {
  return each_group(plan, jobs, [&](std::vector<Quad>& out, const Job& job, int first) {
    append_group(out, plan, job, first, engine);
  });
}

std::vector<Quad> strip_groups(const ConversionPlan& plan,
                               const std::vector<StageTwiddles<2>>& first_stages,
                               std::vector<Job>& jobs) {
  return each_group(plan, jobs, [&](std::vector<Quad>& out, const Job& job, int first) {
    append_strip_group(out, plan, job, first, first_stages);
  });
}

}  // namespace fhe::cuda
