// Key products, automorphisms and sums of plaintext products in one kernel. Keys and plaintexts are
// read once, and the rotated polynomials stay in registers.
//
// A warp makes 128 neighbouring values, which are four lines of memory. A rotation brings them from
// another such set, and keeps each lane's four together, in a rotated order.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/memory.cuh"

namespace fhe::cuda {
namespace {

constexpr int kWarps = 4, kSet = 128, kDigitsAtOnce = 4;

using Sums = Wide[2][4];

// Eight products of reduced words add less than 2q to a high word, so they may follow a fold.
FHE_DEVICE void fold(Sums& sums, const Modulus& q) {
  FHE_UNROLL
  for (int i = 0; i < 8; i++) sums[i / 4][i % 4] = q.fold(sums[i / 4][i % 4]);
}

FHE_DEVICE void add_product(Wide (&sums)[4], const Quad& a, const Quad& b) {
  FHE_UNROLL
  for (int e = 0; e < 4; e++) sums[e] += Wide(a.at[e]) * b.at[e];
}

struct Lane {
  const RotatedSums& op;
  const int log_n, index, item, limb_index;
  const Limb& limb;
  const Modulus q = limb.q;

  // The rotation's two parts at `at`, before X -> X^g: over 2^32 and below q.
  FHE_DEVICE void unmoved(Quad (&parts)[2], const RotatedSums::Rotation& r, int at) const {
    FHE_UNROLL
    for (int part = 0; part < 2; part++) {
      const bool present = limb_index < r.x.limbs && part < r.x.parts;
      parts[part] = present ? load_quad(r.x.at(limb_index, item, part) + at) : Quad{};
    }
    Sums sums = {};
    const int digits = r.key.data ? op.digits.size : 0;
    const Word* key = r.key.at(limb.key_limb, 0, 0) + at;
    const Word* raised = op.raised.at(limb_index, item, 0) + at;
    const Word* own = op.own.at(limb_index, item, 0) + at;
    _Pragma("unroll 1") for (int first = 0; first < digits; first += kDigitsAtOnce) {
      Quad x[kDigitsAtOnce], k[kDigitsAtOnce][2];
      FHE_UNROLL
      for (int i = 0; i < kDigitsAtOnce; i++) {
        const int d = first + i;
        if (i && d >= digits) break;
        const Word* pair = key + op.digits[d] * r.key.item_stride;
        k[i][0] = load_quad<Cache::Once>(pair);
        k[i][1] = load_quad<Cache::Once>(pair + r.key.part_stride);
        x[i] = load_quad(d == limb.owner ? own : raised + d * op.raised.part_stride);
      }
      FHE_UNROLL
      for (int i = 0; i < kDigitsAtOnce; i++) {
        if (i && first + i >= digits) break;
        add_product(sums[0], x[i], k[i][0]);
        add_product(sums[1], x[i], k[i][1]);
      }
      if (digits > 4) fold(sums, q);
    }
    FHE_UNROLL
    for (int i = 0; i < 8; i++) {
      Word& word = parts[i / 4].at[i % 4];
      word = q.below_q(q.below_2q(q.montgomery(sums[i / 4][i % 4] + word)));
    }
  }

  FHE_DEVICE void rotated(Quad (&parts)[2], const RotatedSums::Rotation& r) const {
    const int from = moved_index(index, r.galois, log_n);
    unmoved(parts, r, position((from & -kSet) | (index & (kSet - 1))));
    const int lane = (from >> 4 & 7) | (from & 12) << 1;
    FHE_UNROLL
    for (Quad& part : parts) {
      Quad v;
      FHE_UNROLL
      for (int e = 0; e < 4; e++) v.at[e] = from_lane(part.at[e], lane);
      if (from & 1) v = {v.at[1], v.at[0], v.at[3], v.at[2]};
      part = from & 2 ? Quad{v.at[2], v.at[3], v.at[1], v.at[0]} : v;
    }
  }

  template <bool Compressed>
  FHE_DEVICE Quad factor(int which) const {
    if (which < 0) return {};
    const Word* plain = op.plain.at(limb_index, which, 0);
    if constexpr (!Compressed) return load_quad<Cache::Once>(plain + position(index));
    const Word w = op.plain.data ? load<Cache::Plain>(plain + (index >> op.log_run)) : 1;
    return {w, w, w, w};
  }
};

// Items vary fastest, so that the warps of a batch find keys and plaintexts in the caches.
template <int Count, bool Compressed>
__global__ void __launch_bounds__(32 * kWarps, Count > 1 ? 3 : 4)
    rotated_sums(const __grid_constant__ RotatedSumsArguments args) {
  const RotatedSums& op = args.op;
  const int warp = blockIdx.x * kWarps + warp_index(), set = warp / op.out.items;
  const int index = set * kSet + (lane_index() & 7) * 16 + lane_index() / 8 * 4;
  const Lane lane{
      op, args.log_n, index, warp - set * op.out.items, int(blockIdx.y), args.basis[blockIdx.y]};
  const Modulus& q = lane.q;
  Sums sums[Count] = {};
  take_turn();

  // Each baby step's key product and automorphism, times its diagonal of every sum.
  _Pragma("unroll 1") for (int r = 0; r < op.count; r++) {
    Quad factors[Count], parts[2];
    FHE_UNROLL
    for (int s = 0; s < Count; s++)
      factors[s] = lane.factor<Compressed>(op.rotations[r].factors[s]);
    lane.rotated(parts, op.rotations[r]);
    FHE_UNROLL
    for (int s = 0; s < Count; s++) {
      add_product(sums[s][0], parts[0], factors[s]);
      add_product(sums[s][1], parts[1], factors[s]);
      if (r % 8 == 7) fold(sums[s], q);
    }
  }

  // Reduce, undo the two Montgomery divisions by 2^32, and add `plus`.
  FHE_UNROLL
  for (int part = 0; part < 2 * Count; part++) {
    const auto at = [&](const View& view) {
      return view.at(blockIdx.y, lane.item, part) + position(index);
    };
    Quad result = op.plus.data ? load_quad<Cache::Once>(at(op.plus)) : Quad{};
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      const Word sum = q.montgomery(q.fold(sums[part / 2][part % 2][e]));
      result.at[e] = q.add(result.at[e], q.mul(q.mul_lazy(sum, q.radix), q.radix));
    }
    store_quad(at(op.out), result);
  }
}

template <bool Compressed>
auto kernel_for(int sums) {
  if (sums <= 2) return sums == 1 ? rotated_sums<1, Compressed> : rotated_sums<2, Compressed>;
  return sums == 3 ? rotated_sums<3, Compressed> : rotated_sums<4, Compressed>;
}

}  // namespace

void launch_rotated_sums(Device& device, const RotatedSumsArguments& args) {
  const View& out = args.op.out;
  const bool compressed = args.op.log_run || !args.op.plain.data;
  launch(device, compressed ? kernel_for<true>(out.parts / 2) : kernel_for<false>(out.parts / 2),
         {(std::size_t(out.items) << args.log_n) / (kSet * kWarps), out.limbs}, 32 * kWarps, 0,
         args);
}

}  // namespace fhe::cuda
