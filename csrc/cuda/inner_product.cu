// The key product of transformed digits. At each position it is a matrix product:
// (items x digits) times (digits x parts of the key). That form is from Jiao et al., "Neo: Towards
// Efficient Fully Homomorphic Encryption Acceleration using Tensor Core".
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/units.cuh"

namespace fhe::cuda {
namespace {

constexpr int kThreads = 128;

struct Operands {
  const InnerProductArguments& args;
  const int index = blockIdx.z;
  const Limb& limb = args.basis[index];
  const Modulus q = limb.q;
  const int owner = limb.owner, key_limb = limb.key_limb;

  FHE_DEVICE const Word* digit(int item, int d) const {
    return d == owner ? args.own.at(index, item, 0) : args.raised.at(index, item, d);
  }
  FHE_DEVICE const Word* key(int d, int part) const {
    return args.key.at(key_limb, args.digits[d], args.parts[part]);
  }
};

// A thread takes four positions of `Items` items and two parts.
template <int Items>
__global__ void __launch_bounds__(kThreads)
    cuda_product(const __grid_constant__ InnerProductArguments args) {
  const Operands in{args};
  const int pairs = args.out.parts / 2, first = blockIdx.x / pairs * Items,
            part = blockIdx.x % pairs * 2;
  const int at = 4 * (blockIdx.y * kThreads + threadIdx.x);
  Wide sums[Items][8] = {};
  take_turn();

  // Each digit times its two parts of the key, with a fold after every second digit.
  _Pragma("unroll 2") for (int d = 0; d < args.digits.size; d++) {
    const Quad key[2] = {load_quad(in.key(d, part) + at), load_quad(in.key(d, part + 1) + at)};
    FHE_UNROLL
    for (int i = 0; i < Items; i++) {
      const Quad x = load_quad(in.digit(min(first + i, args.out.items - 1), d) + at);
      FHE_UNROLL
      for (int e = 0; e < 8; e++) {
        const Wide sum = sums[i][e] + Wide(x.at[e % 4]) * key[e / 4].at[e % 4];
        sums[i][e] = d % 2 ? in.q.fold(sum) : sum;
      }
    }
  }

  // Reduce, undo Montgomery's division by 2^32, and store.
  FHE_UNROLL
  for (int i = 0; i < 2 * Items; i++) {
    Quad result;
    FHE_UNROLL
    for (int e = 0; e < 4; e++)
      result.at[e] = in.q.mul(in.q.montgomery(sums[i / 2][i % 2 * 4 + e]), in.q.radix);
    if (first + i / 2 < args.out.items)
      store_quad(args.out.at(in.index, first + i / 2, part + i % 2) + at, result);
  }
}

// A warp takes four positions of 16 items and 8 parts. The key is split into planes as it is read.
__global__ void __launch_bounds__(kThreads)
    fp64_product(const __grid_constant__ InnerProductArguments args) {
  const Operands in{args};
  const int g = lane_index() >> 2, t = lane_index() & 3, tiles = (args.out.parts + 7) / 8;
  const int first = blockIdx.x / tiles * 16 + g, first_part = blockIdx.x % tiles * 8;
  const int at = 4 * (blockIdx.y * (kThreads / 32) + warp_index());
  double sums[4][2][4];
  FHE_UNROLL
  for (int i = 0; i < 32; i++) sums[i / 8][i / 4 % 2][i % 4] = Fp64::start(0, in.q);
  take_turn();

  // Eight digits at a time, against the low and the high 15 bits of the key.
  for (int step = 0; step < args.digits.size; step += 8) {
    Quad x[4] = {}, key[2] = {};
    FHE_UNROLL
    for (int i = 0; i < 4; i++) {
      const int d = step + t + i / 2 * 4, item = first + i % 2 * 8;
      if (d >= args.digits.size) continue;
      if (item < args.out.items) x[i] = load_quad(in.digit(item, d) + at);
      if (i % 2 == 0 && first_part + g < args.out.parts)
        key[i / 2] = load_quad(in.key(d, first_part + g) + at);
    }
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      const double a[4] = {Fp64::operand(x[0].at[e]), Fp64::operand(x[1].at[e]),
                           Fp64::operand(x[2].at[e]), Fp64::operand(x[3].at[e])};
      mma(sums[e][0], a, Fp64::operand(key[0].at[e] & 0x7fff),
          Fp64::operand(key[1].at[e] & 0x7fff));
      mma(sums[e][1], a, Fp64::operand(key[0].at[e] >> 15), Fp64::operand(key[1].at[e] >> 15));
    }
  }

  // Join the two planes, reduce and store.
  FHE_UNROLL
  for (int i = 0; i < 4; i++) {
    const int item = first + i / 2 * 8, part = first_part + 2 * t + i % 2;
    Quad result;
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      result.at[e] = in.q.mul(Fp64::reduce([&](int p) { return sums[e][p][i]; }, in.q), in.q.radix);
    }
    if (item < args.out.items && part < args.out.parts)
      store_quad(args.out.at(in.index, item, part) + at, result);
  }
}

}  // namespace

void launch_inner_product(Device& device, ProductEngine engine, const InnerProductArguments& args) {
  const View& out = args.out;
  const auto run = [&](auto kernel, int items, int parts, int positions) {
    const std::size_t tiles =
        std::size_t((out.items + items - 1) / items) * ((out.parts + parts - 1) / parts);
    launch(device, kernel, {tiles, (1 << args.log_n) / positions, out.limbs}, kThreads, 0, args);
  };
  if (engine == ProductEngine::Fp64) {
    run(fp64_product, 16, 8, 4 * kThreads / 32);
  } else if (out.items < 4) {
    run(cuda_product<1>, 1, 2, 4 * kThreads);
  } else {
    run(cuda_product<4>, 4, 2, 4 * kThreads);
  }
}

}  // namespace fhe::cuda
