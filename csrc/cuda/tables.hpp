// The constant tables that kernels read, in the order in which their threads read them.
//
// A limb is a matrix of N / 256 rows and 256 columns. A forward transform is a column pass, then a
// row pass, and each pass is two radix-16 stages. A stage takes a warp's 32 vectors of 16 words.
#pragma once

#include <vector>

#include "common/plans.hpp"

namespace fhe::cuda {

enum class NttEngine { Butterfly, Int8, Fp64, Fused };
enum class ProductEngine { Cuda, Int8, Fp64 };

struct alignas(16) Quad {
  Word at[4];
};

// Which forward twiddles of a stage meet signed words, and are centred; see layers.cuh.
FHE_INLINE constexpr bool is_signed(int index) { return index > 1 && index % 2; }

// Twiddles 2p and 2p + 1 of a stage.
struct alignas(16) Pair {
  Constant at[2];
};

// Sixteen twiddles for each of `Vectors` vectors. Butterflies use those of four layers. Tensor
// cores multiply element e by theta^e, after which the stage is the same matrix for every vector.
template <int Vectors>
struct StageTwiddles {
  Pair layered[8][Vectors], powers[8][Vectors];
};

// Tensor lane 4g + t holds these four elements of its vectors.
FHE_INLINE unsigned tensor_element(bool strided, unsigned t, unsigned e) {
  return strided ? t + 4 * e : 4 * t + e;
}

// A 16 x 16 matrix as fragments: [half of the outputs][plane][lane].
struct StageMatrix {
  Quad int8[2][4][32], fp64[2][2][32];
};

// One prime in one direction.
struct PrimeTables {
  StageTwiddles<2> column_first;
  StageTwiddles<16> column_second[2];  // the second is for columns of 512
  StageTwiddles<16> row_second;
  Pair top[16];  // the twiddles of the first five layers, in order
  StageMatrix column_first_matrix, row_first_matrix, second_matrix;
};

constexpr int kLogRowTile = 10, kRowTile = 1 << kLogRowTile;          // four rows
constexpr int kLogColumnTile = 9, kColumnTile = 1 << kLogColumnTile;  // one or more columns

// Four rows of one prime in one direction.
struct RowTables {
  StageTwiddles<4> first;
  // The row twist, alone and times the first layer's twiddle. The inverse also divides by N.
  Pair twist[64];
};

constexpr int kLogSlab = 12, kSlab = 1 << kLogSlab;  // 16 rows; see slabs.cuh
constexpr int kMatrixWords = 1024;

// What slab_products.cuh needs for one slab: the matrix of its column stage, and for each row the
// powers that turn the top stage's matrix into that of the row's first stage, and the twist.
struct SlabTables {
  Word matrix[kMatrixWords];  // [step][half of the outputs][plane][b0 or b1][lane]
  Pair powers[2][16 * 4];     // of elements 4t + 2p and the next, at [p][4 row + t]
  Pair twist[16 * 8];         // of columns 2g and the next, at [8 row + g]
};

struct Tables {
  const PrimeTables* primes;
  const RowTables* rows;
  int log_n;
  int tensor_warps;  // of every eight, in the fused engine
};

// Both have an entry for each prime's forward direction, then for its inverse.
struct HostTables {
  std::vector<PrimeTables> primes;
  std::vector<RowTables> rows;
};

HostTables transform_tables(const RingShape& ring, const std::vector<Word>& roots);

// For each prime and direction: an entry with the top stage's matrix, and powers for the 16 vectors
// of a row's second stage, and then one for each slab.
std::vector<SlabTables> slab_tables(const RingShape& ring, const std::vector<Word>& roots);

constexpr int kGroup = 8;  // targets of a base conversion that are computed together

// The matrices of a plan as `engine` reads them, and jobs whose first_entry counts quads of those.
std::vector<Quad> conversion_matrices(const ConversionPlan& plan, ProductEngine engine,
                                      std::vector<Job>& jobs);

// What convert_strips.cu needs for a group of targets, and `Steps` times eight terms.
template <int Steps>
struct StripGroup {
  Quad planes[2][2 * Steps][32];  // [times the first twiddle][2 step + pair of planes][lane]
  Quad moduli[kGroup];            // the first words of each Modulus
  Pair twiddles[8][kGroup];       // of the first stage
};

// The same as those groups, with the steps of the plan's largest job. `first_stages` has each
// prime's forward twiddles.
std::vector<Quad> strip_groups(const ConversionPlan& plan,
                               const std::vector<StageTwiddles<2>>& first_stages,
                               std::vector<Job>& jobs);

}  // namespace fhe::cuda
