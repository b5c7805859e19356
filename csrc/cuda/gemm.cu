// A matrix of residues times a batch of polynomials, for each prime.
//
// On tensor cores the polynomials' words are the left operand as they lie, and the matrix is the
// right one, as in base conversion (after Neo, Jiao et al., 2025). On the integer units a thread
// streams its terms past a few rows.
#include "cuda/kernels.hpp"
#include "cuda/launch.cuh"
#include "cuda/long_sums.cuh"
#include "cuda/warpgroup.cuh"

namespace fhe::cuda {
namespace {

FHE_INLINE int rounded_up(int count, int unit) { return (count + unit - 1) / unit; }

// The words of one limb that a block works on.
struct Strip {
  const Word* x;
  Word* out;
  int half;

  FHE_DEVICE Strip(const GemmArguments& args, unsigned index, int log_width) {
    const int log_strips = args.log_n - log_width, p = index >> log_strips;
    const int at = (index - (p << log_strips)) << log_width;
    x = args.op.source(blockIdx.z, p) + at;
    out = args.op.target(blockIdx.z, p) + at;
    half = args.op.plain.items > 1 ? at >> (args.log_n - 1) : 0;
  }
};

constexpr int kStreamThreads = 128, kLogStreamStrip = 9;

template <int Rows>
__global__ void __launch_bounds__(kStreamThreads)
    streamed_gemm(const __grid_constant__ GemmArguments args) {
  constexpr int kInFlight = Rows <= 2 ? 16 : 8;
  constexpr Cache kPolicy = Rows < 8 ? Cache::Once : Cache::Plain;
  const Gemm& op = args.op;
  const int tiles = rounded_up(op.rows, Rows), first_row = blockIdx.x % tiles * Rows;
  const Strip strip(args, blockIdx.x / tiles, kLogStreamStrip);
  const Modulus q = args.basis[blockIdx.z].q;
  const Word *x = strip.x + 4 * threadIdx.x, *weights[Rows];
  FHE_UNROLL
  for (int i = 0; i < Rows; i++)
    weights[i] = op.plain.at(blockIdx.z, strip.half, min(first_row + i, op.rows - 1));
  Wide sums[Rows][4] = {};
  // A folded high word is below 2q, and eight products add less than 2q to it.
  const auto add_terms = [&](int first, auto count) {
    constexpr int kCount = decltype(count)::value;
    Quad y[kCount];
    FHE_UNROLL
    for (int j = 0; j < kCount; j++, x += op.source_step()) y[j] = load_quad<kPolicy>(x);
    FHE_UNROLL
    for (int j = 0; j < kCount; j++) {
      FHE_UNROLL
      for (int i = 0; i < Rows; i++) {
        const Word w = weights[i][first + j];
        FHE_UNROLL
        for (int e = 0; e < 4; e++) {
          sums[i][e] += Wide(w) * y[j].at[e];
          if (j % 8 == 7 || j == kCount - 1) sums[i][e] = q.fold(sums[i][e]);
        }
      }
    }
  };
  take_turn();
  int done = 0;
  _Pragma("unroll 1") for (; done + kInFlight <= op.terms; done += kInFlight) {
    add_terms(done, std::integral_constant<int, kInFlight>());
  }
  _Pragma("unroll 1") for (; done < op.terms; done++) {
    add_terms(done, std::integral_constant<int, 1>());
  }
  FHE_UNROLL
  for (int i = 0; i < Rows; i++) {
    if (first_row + i >= op.rows) break;
    Quad result;
    FHE_UNROLL
    for (int e = 0; e < 4; e++) result.at[e] = q.mul(q.montgomery(sums[i][e]), q.radix);
    store_quad(strip.out + (first_row + i) * op.target_step() + 4 * threadIdx.x, result);
  }
}

template <int Rows>
void launch_streamed(Device& device, const GemmArguments& args) {
  const std::size_t strips = std::size_t(args.op.polynomials()) << (args.log_n - kLogStreamStrip);
  launch(device, streamed_gemm<Rows>,
         {strips * rounded_up(args.op.rows, Rows), 1, args.op.out.limbs}, kStreamThreads, 0, args);
}

// A block makes a tile of 32 rows by 256 words, and each of its warps 32 of those words.
constexpr int kTile = 32, kGroups = kTile / kGroupRows, kThreads = 256, kLogStrip = 8;
constexpr int kStrip = 1 << kLogStrip;
constexpr int kMostBand = 16;  // tiles of rows that take turns, and whose weights L2 must hold

// The weights of a tile of rows: [step][group][plane], with zeros past the matrix's edges.
template <int Planes>
FHE_DEVICE Word* fragments_of(const GemmArguments& args, int half, int tile) {
  const std::size_t index = half * rounded_up(args.op.rows, kTile) + tile;
  return args.fragments.at(blockIdx.z, 0, 0) +
         index * rounded_up(args.op.terms, kTile) * (kTile * kTile * Planes);
}

template <int Planes>
__global__ void __launch_bounds__(kThreads)
    lay_out_weights(const __grid_constant__ GemmArguments args) {
  const Gemm& op = args.op;
  const int across = rounded_up(op.terms, kTile), tile = blockIdx.x / across;
  const int group = threadIdx.x / kPlaneWords, row = tile * kTile + threadIdx.x / kStepTerms;
  const Limb limb = args.basis[blockIdx.z];
  Word* const to = fragments_of<Planes>(args, blockIdx.y, tile) +
                   place_in_plane(row % kGroupRows, threadIdx.x % kStepTerms);
  take_turn();
  FHE_UNROLL
  for (int i = 0; i < kTile / kStepTerms; i++) {
    const int step = blockIdx.x % across * (kTile / kStepTerms) + i;
    const int term = step * kStepTerms + threadIdx.x % kStepTerms;
    const bool inside = row < op.rows && term < op.terms;
    Word planes[Planes];
    const Word w = inside ? op.plain.at(blockIdx.z, blockIdx.y, row)[term] : 0;
    LongSum<Planes>::split(planes, w, limb.q, limb.fraction);
    FHE_UNROLL
    for (int p = 0; p < Planes; p++)
      to[((std::size_t(step) * kGroups + group) * Planes + p) * kPlaneWords] = planes[p];
  }
}

// A warp's sums. Lane 4g + t has words 4g to 4g + 3 of rows 2t and 2t + 1 of each group.
template <class Unit, bool Async>
struct WarpSums {
  using Number = typename Unit::Number;
  using Sum = LongSum<Unit::kPlanes>;
  static constexpr int kColumns = kGroups * Unit::kPlanes;
  Number sums[2][kColumns][4];

  FHE_DEVICE WarpSums() {
    FHE_UNROLL
    for (int i = 0; i < 8 * kColumns; i++)
      sums[i / 4 / kColumns][i / 4 % kColumns][i % 4] = Sum::kStart;
  }

  // The lane's quads of terms t and t + 4 are at y and four rows further. If it is asynchronous,
  // the step before this one must be awaited before the next.
  FHE_DEVICE void add_step(const Word* y, int row_words, const Word* weights) {
    const Quad low = load_quad(y), high = load_quad(y + 4 * row_words);
    Number a[2][4];
    FHE_UNROLL
    for (int i = 0; i < 8; i++)
      a[i / 4][i % 4] = Unit::operand((i & 2 ? high : low).at[i / 4 * 2 + i % 2]);
    if constexpr (Async) {
      begin_products();
      warpgroup_mma(sums[0], a[0], weights);
      warpgroup_mma(sums[1], a[1], weights);
      commit_products();
    } else {
      FHE_UNROLL
      for (int j = 0; j < kColumns; j++) {
        const Word* b = weights + j * kPlaneWords + lane_index();
        const Number b0 = Unit::operand(b[0]), b1 = Unit::operand(b[32]);
        mma(sums[0][j], a[0], b0, b1);
        mma(sums[1][j], a[1], b0, b1);
      }
    }
  }

  FHE_DEVICE void finish() {
    if constexpr (Async) {
      await_products_but<0>();
      FHE_UNROLL
      for (int i = 0; i < 8 * kColumns; i++) pin(sums[i / 4 / kColumns][i / 4 % kColumns][i % 4]);
    }
  }

  FHE_DEVICE Word result(int group, int odd, int e, const Modulus& q) const {
    const auto sum = [&](int p) { return sums[e / 2][group * Unit::kPlanes + p][e % 2 * 2 + odd]; };
    return q.mul(Sum::total(sum, q), q.radix);
  }
};

// Shared memory is a ring of `Slots` stages, each with the words and weights of `Steps` steps, and
// after them a barrier for each. Terms past the last repeat it, and meet zero weights.
template <class Unit, int Steps, int Slots>
struct Pipeline {
  static constexpr int kSteps = Steps, kTerms = Steps * kStepTerms;
  static constexpr bool kIsDeep = Steps > 1, kAsync = kHasWarpgroups && kIsDeep;
  // Asynchronous products may still read the stage before the current one, and their warps meet
  // only at every second stage.
  static constexpr int kAhead = Slots - 1 - 2 * kAsync;
  static constexpr int kRowWords = kStrip + 8 * kIsDeep, kWords = kTerms * kRowWords;
  static constexpr int kStepWeights = kGroups * Unit::kPlanes * kPlaneWords;
  static constexpr int kWeights = Steps * kStepWeights, kStage = kWords + kWeights;
  static constexpr int kSharedWords = Slots * (kStage + 2 * kIsDeep);
  using Sums = WarpSums<Unit, kAsync>;

  const Gemm& op;
  const Word *const x, *const fragments;
  const int stages = rounded_up(op.terms, kTerms), warp = warp_index();

  // Where a quad of a term lies. Four terms of a fragment cover all the banks: by padding, which
  // suits bulk copies, or else by a swizzle, which fits 48 KiB.
  static FHE_DEVICE int place(int term, int quad) {
    return term * kRowWords + 4 * (kIsDeep ? quad : quad ^ term % 4 * 2);
  }
  static FHE_DEVICE Word* slot(unsigned stage) { return shared_memory() + stage % Slots * kStage; }
  static FHE_DEVICE Wide* barrier(unsigned stage) {
    return reinterpret_cast<Wide*>(shared_memory() + Slots * kStage) + stage % Slots;
  }

  FHE_DEVICE const Word* words_of(int stage, int row) const {
    return x + min(stage * kTerms + row, op.terms - 1) * op.source_step();
  }

  FHE_DEVICE void prepare() const {
    if constexpr (kAsync) {
      if (threadIdx.x < Slots) init_bulk_barrier(barrier(threadIdx.x), kThreads / 32);
      __syncthreads();
    }
  }

  FHE_DEVICE void fetch(int stage) const {
    Word* const to = slot(stage);
    const Word* const weights = fragments + std::size_t(stage) * kWeights;
    if constexpr (kAsync) {
      if (stage >= stages || lane_index()) return;
      expect_bulk(barrier(stage), Steps * kStrip + (warp ? 0 : kWeights));
      FHE_UNROLL
      for (int i = 0; i < kTerms; i += kThreads / 32)
        copy_bulk(to + place(i + warp, 0), words_of(stage, i + warp), kStrip, barrier(stage));
      if (!warp) copy_bulk(to + kWords, weights, kWeights, barrier(stage));
    } else {
      const int row = threadIdx.x / (kStrip / 4), quad = threadIdx.x % (kStrip / 4);
      if (stage < stages) {
        FHE_UNROLL
        for (int i = 0; i < kTerms; i += 4)
          copy_quad_async(to + place(row, quad) + i * kRowWords,
                          words_of(stage, i + row) + 4 * quad);
        FHE_UNROLL
        for (int i = 0; i < kWeights; i += 4 * kThreads) {
          const int at = i + 4 * threadIdx.x;
          if (kWeights % (4 * kThreads) && at >= kWeights) break;
          copy_quad_async(to + kWords + at, weights + at);
        }
      }
      commit_copies();
    }
  }

  FHE_DEVICE void await(int stage) const {
    if constexpr (kAsync) {
      await_bulk(barrier(stage), unsigned(stage) / Slots);
    } else {
      await_copies_but<kAhead - 1>();
      __syncthreads();
    }
  }

  // What comes before the wait runs beside two steps' products.
  FHE_DEVICE void after_step(int stage, int step) const {
    if (step == 0) fetch(stage + kAhead);
    if constexpr (kAsync) {
      if (step == Steps - 1 && stage % 2) __syncthreads();
      await_products_but<1>();
    }
  }
};

template <class Pipe>
__global__ void __launch_bounds__(kThreads, 1)
    tiled_gemm(const __grid_constant__ GemmArguments args) {
  using Sums = typename Pipe::Sums;
  const Gemm& op = args.op;
  const int tiles = rounded_up(op.rows, kTile), band = rounded_up(tiles, gridDim.y);
  const int tile = blockIdx.y * band + blockIdx.x % band;
  if (tile >= tiles) return;
  const Strip strip(args, blockIdx.x / band, kLogStrip);
  const Word* const fragments = fragments_of<Sums::kColumns / kGroups>(args, strip.half, tile);
  const Pipe pipe{op, strip.x, fragments};
  const Modulus q = args.basis[blockIdx.z].q;
  const int g = lane_index() / 4, t = lane_index() % 4, my_quad = 8 * pipe.warp + g;

  pipe.prepare();
  take_turn();
  _Pragma("unroll 1") for (int stage = 0; stage < Pipe::kAhead; stage++) pipe.fetch(stage);
  constexpr int kPart = Sums::Sum::kMostTerms / Pipe::kTerms;
  _Pragma("unroll 1") for (int first = 0; first < pipe.stages; first += kPart) {
    // Sum as many terms as cannot overflow.
    Sums sums;
    const int last = min(first + kPart, pipe.stages);
    _Pragma("unroll 1") for (int stage = first; stage < last; stage++) {
      pipe.await(stage);
      const Word* const slot = Pipe::slot(stage);
      FHE_UNROLL
      for (int step = 0; step < Pipe::kSteps; step++) {
        sums.add_step(slot + Pipe::place(t, my_quad) + step * kStepTerms * Pipe::kRowWords,
                      Pipe::kRowWords, slot + Pipe::kWords + step * Pipe::kStepWeights);
        pipe.after_step(stage, step);
      }
    }
    sums.finish();

    // Reduce them, and add what this thread stored of the earlier terms.
    FHE_UNROLL
    for (int i = 0; i < 2 * kGroups; i++) {
      const int row = tile * kTile + i / 2 * kGroupRows + 2 * t + i % 2;
      if (row >= op.rows) break;
      Word* const to = strip.out + row * op.target_step() + 4 * my_quad;
      Quad result = first ? load_quad(to) : Quad{};
      FHE_UNROLL
      for (int e = 0; e < 4; e++)
        result.at[e] = q.add(result.at[e], sums.result(i / 2, i % 2, e, q));
      store_quad(to, result);
    }
  }
}

template <class Pipe>
void launch_tiled(Device& device, const GemmArguments& args) {
  constexpr int kPlanes = Pipe::Sums::kColumns / kGroups;
  const Gemm& op = args.op;
  const int tiles = rounded_up(op.rows, kTile), bands = rounded_up(tiles, kMostBand);
  const std::size_t squares = std::size_t(tiles) * rounded_up(op.terms, kTile);
  require(squares * op.plain.items * kTile * kTile * kPlanes <= std::size_t(args.fragments.parts)
                                                                    << args.log_n,
          "the scratch space is too small");
  launch(device, lay_out_weights<kPlanes>, {squares, op.plain.items, op.out.limbs}, kThreads, 0,
         args);
  const std::size_t strips = std::size_t(op.polynomials()) << (args.log_n - kLogStrip);
  launch(device, tiled_gemm<Pipe>, {strips * rounded_up(tiles, bands), bands, op.out.limbs},
         kThreads, Pipe::kSharedWords, args);
}

}  // namespace

void launch_gemm(Device& device, ProductEngine engine, const GemmArguments& args) {
  using Deep = Pipeline<Int8, 2, 8>;
  const int rows = args.op.rows;
  switch (engine) {
    case ProductEngine::Cuda:
      if (rows > 2)
        return rows > 4 ? launch_streamed<8>(device, args) : launch_streamed<4>(device, args);
      return rows > 1 ? launch_streamed<2>(device, args) : launch_streamed<1>(device, args);
    case ProductEngine::Int8:
      if (device.max_shared_words >= Deep::kSharedWords) return launch_tiled<Deep>(device, args);
      return launch_tiled<Pipeline<Int8, 1, 4>>(device, args);
    case ProductEngine::Fp64:
      return launch_tiled<Pipeline<Fp64, 1, 4>>(device, args);
  }
}

}  // namespace fhe::cuda
