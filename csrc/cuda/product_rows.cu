// The middle of a KLSS key switch in one kernel: forward row passes of all digits, the key product,
// and inverse row passes of all sums. A block keeps one row tile of four items in shared memory,
// and the key streams past them.
//
// At each position the product is a matrix product, as in Jiao et al., "Neo: Towards Efficient
// Fully Homomorphic Encryption Acceleration using Tensor Core". An FP64 fragment is (16 parts x 8
// digits) times (8 digits x 4 items x 2 planes): the digits are split into planes, not the key, so
// that four items fill it.
#include <algorithm>

#include "cuda/engines.cuh"
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"

namespace fhe::cuda {
namespace {

constexpr int kItems = 4, kWarps = 16, kThreads = 32 * kWarps;
constexpr int kMostDigits = 12, kMostParts = 16, kKeyCopies = 4;

// A run is 64 positions, a quad for each warp. A slot holds one row tile. The padding keeps the
// passes' exchanges and the fragments free of bank conflicts.
constexpr int kRun = 4 * kWarps, kRuns = kRowTile / kRun, kRunStride = kRun + 4;
constexpr int kSlotWords = kRuns * kRunStride - 4;

// Of run `quarter` of a slot's row.
FHE_DEVICE int run_offset(int row, int quarter) { return (4 * quarter + row) * kRunStride; }

// Shared memory has each item's slots, where sums replace digits, and then two runs of the key.
struct Layout {
  int item_stride, digit_stride, key_stride;

  Layout(int digits, int parts)
      : item_stride(padded(std::max(digits, parts) * kSlotWords)),
        digit_stride(padded(parts * kRunStride)),
        key_stride(digits * digit_stride) {}

  static int padded(int words) { return words + ((8 - words) & 15); }
  int words() const { return kItems * item_stride + 2 * key_stride; }
  FHE_DEVICE int key(int digit, int part) const {
    return kItems * item_stride + digit * digit_stride + part * kRunStride;
  }
};

struct Arguments : ProductRowsArguments {
  Layout layout;
};

// RowPass for a single warp, within a slot. It needs no barrier, and a twiddle serves two vectors.
class WarpPass {
 public:
  FHE_DEVICE WarpPass(const Tables& tables, int tile, int prime, const Modulus& q)
      : engine_(tables),
        primes_(tables.primes + 2 * prime),
        rows_(tables.rows + (2 * prime << (tables.log_n - kLogRowTile)) + tile),
        tiles_(1 << (tables.log_n - kLogRowTile)),
        q_(q) {}

  // From a half-done tile at the start of `slot`, below 4q, to runs of values below q.
  FHE_DEVICE void forward(Word* slot) const {
    Words v[2];
    each_half([&](int h) { load_words<Cache::Plain>(v[h], between(slot, h)); });
    each_half([&](int h) { first_stage<true>(v[h], h); });
    __syncwarp();
    each_half([&](int h) { store_words(v[h], strided(slot, h)); });
    __syncwarp();
    each_half([&](int h) { load_quads<Cache::Plain>(v[h], runs(slot, h)); });
    each_half([&](int h) {
      second_stage<true>(v[h]);
      each_word(v[h], [&](int, int, Word& x) { x = q_.below_q(q_.below_2q(x)); });
    });
    each_half([&](int h) { store_quads(v[h], runs(slot, h)); });
  }

  // From runs of values in `slot` to a half-done tile. Both are below 2q.
  FHE_DEVICE void inverse(Word* out, Word* slot) const {
    Words v[2];
    each_half([&](int h) { load_quads<Cache::Plain>(v[h], runs(slot, h)); });
    each_half([&](int h) { second_stage<false>(v[h]); });
    each_half([&](int h) { store_quads(v[h], runs(slot, h)); });
    __syncwarp();
    each_half([&](int h) { load_words<Cache::Plain>(v[h], strided(slot, h)); });
    each_half([&](int h) { first_stage<false>(v[h], h); });
    each_half([&](int h) { store_words(v[h], between(out, h)); });
  }

 private:
  template <class F>
  static FHE_DEVICE void each_half(F f) {
    f(0);
    f(1);
  }

  // Lane l has vector 32h + l of each stage, in the numbering of RowPass.
  struct Every {
    Word* first;
    int stride;
    FHE_DEVICE Word* operator()(int j, int e = 0) const { return first + (4 * j + e) * stride; }
  };
  static FHE_DEVICE Every between(Word* tile, int h) { return {tile + 32 * h + lane_index(), 64}; }
  static FHE_DEVICE Every strided(Word* slot, int h) {
    const int lane = lane_index();
    return {slot + run_offset(lane % 4, 2 * h + lane / 16) + lane / 4 % 4, 4};
  }
  static FHE_DEVICE Every runs(Word* slot, int h) {
    const int lane = lane_index();
    return {slot + run_offset(2 * h + lane / 16, 0) + lane % 16 * 4, kRunStride};
  }

  template <bool Forward>
  FHE_DEVICE void first_stage(Words& v, int h) const {
    const RowTables& rows = rows_[Forward ? 0 : tiles_];
    const auto row = [](int vector) { return vector & 3; };
    const Stage<4, decltype(row), true> stage{rows.first, primes_[!Forward].row_first_matrix, row,
                                              4, rows.twist + 32 * h};
    engine_.run<Forward>(v, stage, q_);
  }

  template <bool Forward>
  FHE_DEVICE void second_stage(Words& v) const {
    const auto sixteenth = [](int vector) { return vector & 15; };
    const PrimeTables& t = primes_[!Forward];
    engine_.run<Forward>(
        v, Stage<16, decltype(sixteenth)>{t.row_second, t.second_matrix, sixteenth}, q_);
  }

  Butterfly engine_;
  const PrimeTables* primes_;
  const RowTables* rows_;
  int tiles_;
  Modulus q_;
};

// Runs of every digit and part of the key, two at a time on their way into shared memory.
class KeyQueue {
 public:
  FHE_DEVICE KeyQueue(const Arguments& args, int key_limb, int start)
      : stride_(args.layout.key_stride),
        rows_left_(args.digits.size * args.parts.size - threadIdx.x / kWarps) {
    const int at = threadIdx.x % kWarps * 4;
    FHE_UNROLL
    for (int i = 0; i < kKeyCopies; i++) {
      const int row = wanted(i) ? i * kRowsAtOnce + threadIdx.x / kWarps : 0;
      const int digit = row / args.parts.size, part = row - digit * args.parts.size;
      to_[i] = shared_memory() + args.layout.key(digit, part) + at;
      from_[i] = args.key.at(key_limb, args.digits[digit], args.parts[part]) + start + at;
    }
  }

  // Each call is one batch of copies, even past the last run.
  FHE_DEVICE void request(int run) const {
    FHE_UNROLL
    for (int i = 0; i < kKeyCopies; i++) {
      if (run < kRuns && wanted(i)) copy_quad_async(to_[i] + offset(run), from_[i] + run * kRun);
    }
    commit_copies();
  }

  FHE_DEVICE int offset(int run) const { return (run & 1) * stride_; }

 private:
  static constexpr int kRowsAtOnce = kThreads / kWarps;

  FHE_DEVICE bool wanted(int i) const { return i * kRowsAtOnce < rows_left_; }

  int stride_, rows_left_;
  Word* to_[kKeyCopies];
  const Word* from_[kKeyCopies];
};

// Puts a run's sums, over 2^32 and below 2q, in place of its digits. A warp takes four positions,
// and its lane 4g + t ends with parts g and g + 8 of item t. Each digit adds less than q / 4 to a
// sum's high word, so twelve keep it below 3q.
class KeyProduct {
 public:
  FHE_DEVICE KeyProduct(const Arguments& args, const KeyQueue& queue, const Modulus& q)
      : layout_(args.layout), queue_(queue), q_(q), digits_(args.digits.size) {
    Word* first = shared_memory() + threadIdx.x / 32 * 4;
    mine_ = first + t() * layout_.item_stride;
    planes_ = first + g() / 2 * layout_.item_stride + t() * kSlotWords;
    FHE_UNROLL
    for (int half = 0; half < 2; half++) {
      const int part = min(g() + 8 * half, args.parts.size - 1);
      has_part_[half] = part == g() + 8 * half;
      key_[half] = first + layout_.key(0, part);
      results_[half] = mine_ + part * kSlotWords;
    }
  }

  FHE_DEVICE void on_integer_units(int run) const {
    Sums sums = {};
    await_key();
    _Pragma("unroll 3") for (int digit = 0; digit < digits_; digit++) add(sums, run, digit);
    release_key(run);
    store(sums, run);
  }

  // Digits past the eighth would leave a fragment half empty, and are multiplied as integers.
  FHE_DEVICE void on_tensor_cores(int run) const {
    Sums sums = {};
    Quad x[2] = {}, k[4];
    FHE_UNROLL
    for (int i = 0; i < 2; i++) {
      if (t() + 4 * i < digits_) x[i] = load_quad(planes_ + start(run) + 4 * i * kSlotWords);
    }
    await_key();
    FHE_UNROLL
    for (int i = 0; i < 4; i++) k[i] = key(run, min(t() + i / 2 * 4, digits_ - 1), i % 2);
    _Pragma("unroll 1") for (int digit = 8; digit < digits_; digit++) add(sums, run, digit);
    release_key(run);

    const auto plane = [](Word word) { return Fp64::operand(word >> g() % 2 * 15 & 0x7fff); };
    FHE_UNROLL
    for (int e = 0; e < 4; e++) {
      // The conversion unit takes the key, which spares two instructions of every three.
      const double a[4] = {double(k[0].at[e]), double(k[1].at[e]), double(k[2].at[e]),
                           double(k[3].at[e])};
      const double zero = Fp64::start(0, q_);
      double c[4] = {zero, zero, zero, zero};
      mma(c, a, plane(x[0].at[e]), plane(x[1].at[e]));
      sums[0][e] += Fp64::total(c[0], c[1]);
      sums[1][e] += Fp64::total(c[2], c[3]);
    }
    store(sums, run);
  }

 private:
  using Sums = Wide[2][4];

  static FHE_DEVICE int g() { return lane_index() >> 2; }
  static FHE_DEVICE int t() { return lane_index() & 3; }
  static FHE_DEVICE int start(int run) { return run_offset(run >> 2, run & 3); }

  // Lanes past the last digit or part repeat it. They meet zeros, or store nothing.
  FHE_DEVICE Quad key(int run, int digit, int half) const {
    return load_quad(key_[half] + queue_.offset(run) + digit * layout_.digit_stride);
  }

  static FHE_DEVICE void await_key() {
    await_copies_but<1>();
    __syncthreads();
  }

  // The barrier also keeps the run's sums from overwriting digits that are still to be read.
  FHE_DEVICE void release_key(int run) const {
    __syncthreads();
    queue_.request(run + 2);
  }

  FHE_DEVICE void add(Sums& sums, int run, int digit) const {
    const Quad x = load_quad(mine_ + start(run) + digit * kSlotWords);
    const Quad k[2] = {key(run, digit, 0), key(run, digit, 1)};
    FHE_UNROLL
    for (int i = 0; i < 8; i++) sums[i / 4][i % 4] += Wide(x.at[i % 4]) * k[i / 4].at[i % 4];
  }

  FHE_DEVICE void store(const Sums& sums, int run) const {
    FHE_UNROLL
    for (int half = 0; half < 2; half++) {
      Quad result;
      FHE_UNROLL
      for (int e = 0; e < 4; e++) result.at[e] = q_.below_2q(q_.montgomery(sums[half][e]));
      if (has_part_[half]) store_quad(results_[half] + start(run), result);
    }
  }

  const Layout& layout_;
  const KeyQueue& queue_;
  const Modulus& q_;
  int digits_;
  Word *mine_, *results_[2];      // the slots of item t: its first, and parts g and g + 8
  const Word *planes_, *key_[2];  // digit t of item g / 2; the key's parts g and g + 8
  bool has_part_[2];
};

__global__ void __launch_bounds__(kThreads, 1)
    product_rows(const __grid_constant__ Arguments args) {
  const int index = blockIdx.z, start = blockIdx.y * kRowTile, warp = warp_index();
  const Limb& limb = args.basis[index];
  const Modulus q = limb.q;
  const WarpPass pass(args.tables, blockIdx.y, limb.prime, q);
  const KeyQueue queue(args, limb.key_limb, start);

  // The warps take the row tiles in turn. Tile i is part i / items of item i % items.
  const int first_item = kItems * blockIdx.x, items = min(kItems, args.out.items - first_item);
  const int digit_tiles = items * args.digits.size, sum_tiles = items * args.parts.size;
  const auto slot = [&](int i) {
    return shared_memory() + i % items * args.layout.item_stride + i / items * kSlotWords;
  };
  const auto tile = [&](const View& view, int i) {
    return view.at(index, first_item + i % items, i / items) + start;
  };
  const auto request = [&](int i) {
    if (i >= digit_tiles) return;
    Word* to = slot(i) + 4 * lane_index();
    const Word* from = tile(args.raised, i) + 4 * lane_index();
    FHE_UNROLL
    for (int at = 0; at < kRowTile; at += 128) copy_quad_async(to + at, from + at);
  };
  take_turn();

  // Forward passes, each while the warp's next digit loads. The first also hides the key's start.
  request(warp);
  await_copies();
  queue.request(0);
  queue.request(1);
  _Pragma("unroll 1") for (int i = warp; i < digit_tiles; i += kWarps) {
    __syncwarp();
    discard_line(tile(args.raised, i) + 32 * lane_index());
    request(i + kWarps);
    pass.forward(slot(i));
    await_copies();
  }
  __syncthreads();

  // The key product.
  const KeyProduct product(args, queue, q);
  if (args.on_tensor_cores) {
    _Pragma("unroll 2") for (int run = 0; run < kRuns; run++) product.on_tensor_cores(run);
  } else {
    _Pragma("unroll 1") for (int run = 0; run < kRuns; run++) product.on_integer_units(run);
  }
  __syncthreads();

  // Inverse passes.
  _Pragma("unroll 1") for (int i = warp; i < sum_tiles; i += kWarps) {
    pass.inverse(tile(args.out, i), slot(i));
  }
}

}  // namespace

bool prefers_product_rows(const Device& device, int log_n, int items, int digits, int parts) {
  // A block's product takes as long for one item as for four, so it needs enough row tiles to pay.
  // Small rings gain more from the launches that it saves.
  constexpr int kFewestTiles = 40;
  const int blocks = (items + kItems - 1) / kItems;
  if (log_n > 15 && items * (digits + parts) < kFewestTiles * blocks) return false;
  return digits <= kMostDigits && parts <= kMostParts &&
         digits * parts * kWarps <= kKeyCopies * kThreads &&
         std::size_t(Layout(digits, parts).words()) <= device.max_shared_words;
}

void launch_product_rows(Device& device, const ProductRowsArguments& args) {
  const Layout layout(args.digits.size, args.parts.size);
  const Grid grid{std::size_t(args.out.items + kItems - 1) / kItems,
                  1 << (args.tables.log_n - kLogRowTile), args.out.limbs};
  launch(device, product_rows, grid, kThreads, layout.words(), Arguments{args, layout});
}

}  // namespace fhe::cuda
