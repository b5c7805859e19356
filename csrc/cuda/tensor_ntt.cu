// The INT8 and fused engines' transforms in one pass through memory; see slabs.cuh.
//
// The fused engine leaves the rows to butterflies, so its products need no twiddles around them.
// A multiprocessor's warps are in different phases, and keep both kinds of core at work. In both
// engines the top layers are butterflies, unless they are exactly one radix-16 stage.
#include "cuda/slab_butterflies.cuh"
#include "cuda/slab_products.cuh"

namespace fhe::cuda {
namespace {

template <int LogN, class Engine>
struct Phases {
  static constexpr bool kTensorTop = LogN == kLogSlab + 4;
  static constexpr bool kTensorRows = !std::is_same_v<Engine, Fused>;
  // Half a warp moves eight words at each of four places: 4 rows apart, or 64 columns.
  using Layout = std::conditional_t<kTensorRows, Padding<280, 8, 8>, Padding<kButterflyRow, 0, 8>>;
  using Shape = Slabs<LogN, Layout, kMatrixWords, (kTensorTop || kTensorRows) * kMatrixWords>;
};

template <int LogN, class Engine, bool Forward, class S = typename Phases<LogN, Engine>::Shape>
__global__ void __launch_bounds__(S::kThreads, S::kResident)
    tensor_ntt(const TensorNttArguments args) {
  using P = Phases<LogN, Engine>;
  const Limb& limb = args.ntt.basis[blockIdx.z];
  const SlabButterflies<S, Forward> butterflies(args.ntt.tables, limb);
  const SlabProducts<S, Forward> products(args.slabs, limb);
  const auto [out, in] = S::template limbs<Forward>(args.ntt);
  if constexpr (!Mailbox::kExists) {
    __trap();
  } else if constexpr (Forward) {
    S::open();
    products.fetch_matrices();
    take_turn();
    if constexpr (P::kTensorTop) {
      products.forward_top(in);
    } else {
      butterflies.forward_top(in);
      products.await_matrices();
      if constexpr (S::kBlocks > 1) __syncthreads();
    }
    S::receive();
    products.forward_columns();
    __syncthreads();
    if constexpr (P::kTensorRows) {
      products.forward_rows(out);
    } else {
      butterflies.forward_rows(out);
    }
  } else {
    products.fetch_matrices();
    take_turn();
    if constexpr (P::kTensorRows) {
      products.inverse_rows(in);
    } else {
      butterflies.inverse_rows(in);
      products.await_matrices();
    }
    __syncthreads();
    products.inverse_columns();
    S::receive();
    if constexpr (P::kTensorTop) {
      products.inverse_top(out);
    } else {
      butterflies.inverse_top(out);
    }
  }
}

// Calls f(Shape, kernel).
template <class F>
auto with_kernel(NttEngine engine, int log_n, bool forward, F f) {
  return with_log_n(log_n, [&](auto size) {
    const auto call = [&](auto tag) {
      using Engine = typename decltype(tag)::Type;
      constexpr int kLogN = decltype(size)::value;
      return f(typename Phases<kLogN, Engine>::Shape{},
               forward ? tensor_ntt<kLogN, Engine, true> : tensor_ntt<kLogN, Engine, false>);
    };
    return engine == NttEngine::Fused ? call(Tag<Fused>{}) : call(Tag<TensorCores<Int8>>{});
  });
}

}  // namespace

bool tensor_ntt_fits(const Device& device, NttEngine engine, int log_n, bool several_blocks) {
  return device.has_clusters && with_kernel(engine, log_n, true, [&](auto shape, auto) {
           return shape.fit(device, several_blocks);
         });
}

void launch_tensor_ntt(Device& device, NttEngine engine, bool forward,
                       const TensorNttArguments& args) {
  with_kernel(engine, args.ntt.tables.log_n, forward, [&](auto shape, auto kernel) {
    launch(device, kernel, shape.grid(args.ntt.out), shape.kThreads, shape.kSharedWords, args);
  });
}

}  // namespace fhe::cuda
