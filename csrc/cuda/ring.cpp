#include "cuda/ring.hpp"

#include <algorithm>

namespace fhe::cuda {
namespace {

LimbList list(const Ring::Buffer<Limb>& limbs) { return {limbs.data.get(), limbs.size}; }

View last_part(View view) {
  if (view.data) view.data = view.at(0, 0, view.parts - 1);
  return view;
}

ProductEngine gemm_engine(const Device& device, int engine) {
  require(ProductEngine(engine) != ProductEngine::Fp64 || device.has_fp64_mma(),
          "the fp64 engine needs FP64 tensor cores, which Turing lacks");
  return ProductEngine(engine);
}

}  // namespace

template <class T>
Ring::Buffer<T> Ring::upload(const std::vector<T>& values) const {
  return {std::static_pointer_cast<const T>(upload_(values.data(), values.size() * sizeof(T))),
          int(values.size())};
}

Ring::Ring(int log_n, const std::vector<Word>& primes, const std::vector<Word>& roots, int index,
           Tuning tuning, Upload uploader)
    : RingShape(log_n, primes), device(index), tuning_(tuning), upload_(std::move(uploader)) {
  const HostTables tables = transform_tables(*this, roots);
  prime_tables_ = upload(tables.primes);
  row_tables_ = upload(tables.rows);
  for (std::size_t i = 0; i < primes.size(); i++)
    first_stages_.push_back(tables.primes[2 * i].column_first);
  if (tuning.columns == NttEngine::Int8 || tuning.columns == NttEngine::Fused)
    slab_tables_ = upload(slab_tables(*this, roots));
  tables_ = {prime_tables_.data.get(), row_tables_.data.get(), log_n, tuning.tensor_warps};
}

Ring::Basis Ring::basis(const std::vector<LimbSpec>& specs) const {
  const std::vector<Limb> host = limbs(specs, false);
  return {host, upload(host)};
}

Ring::Conversion Ring::conversion(const std::vector<ConversionSpec>& specs) const {
  const ConversionPlan plan = conversion_plan(specs, false);
  std::vector<Job> jobs;
  const std::vector<Quad> matrices = conversion_matrices(plan, tuning_.conversion, jobs);
  Conversion c{plan, upload(plan.sources), upload(plan.targets), upload(jobs), upload(matrices)};
  if (tuning_.columns == NttEngine::Butterfly && tuning_.conversion == ProductEngine::Int8 &&
      fits_convert_strips(device, log_n, plan.most_sources())) {
    jobs.clear();
    c.strip_groups = upload(strip_groups(plan, first_stages_, jobs));
    c.strip_jobs = upload(jobs);
  }
  return c;
}

void Ring::run(const Basis* basis, const Operation& operation) {
  launch_operation(device, basis ? basis->on_device.data.get() : nullptr, log_n, operation);
}

bool Ring::uses_clusters() const {
  if (slab_tables_.size) return tensor_ntt_fits(device, tuning_.columns, log_n, tuning_.clusters);
  return tuning_.columns == NttEngine::Butterfly && fits_a_cluster(device, log_n, tuning_.clusters);
}

void Ring::cluster_ntt(bool forward, const NttArguments& args) {
  if (!slab_tables_.size) return launch_cluster_ntt(device, forward, args);
  launch_tensor_ntt(device, tuning_.columns, forward, {args, slab_tables_.data.get()});
}

void Ring::ntt(const Basis& basis, View out, View x) {
  const NttArguments args{tables_, basis.on_device.data.get(), out, x};
  if (uses_clusters()) return cluster_ntt(true, args);
  if (tuning_.columns == NttEngine::Fp64 && fp64_ntt_fits(device, log_n))
    return launch_fp64_ntt(device, true, args);
  launch_ntt_columns(device, tuning_.columns, true, args);
  launch_forward_rows(device, tuning_.rows, {tables_, list(basis.on_device), out, out.parts});
}

void Ring::intt(const Basis& basis, View out, View x, View space) {
  NttArguments args{tables_, basis.on_device.data.get(), out, x};
  if (uses_clusters()) return cluster_ntt(false, args);
  if (tuning_.columns == NttEngine::Fp64 && fp64_ntt_fits(device, log_n))
    return launch_fp64_ntt(device, false, args);
  Scratch scratch(space, n);
  args.x = inverse_rows(basis.on_device, x, {}, out.items, out.parts, scratch);
  launch_ntt_columns(device, tuning_.columns, false, args);
}

View Ring::inverse_rows(const Buffer<Limb>& sources, View x, View y, int items, int parts,
                        Scratch& scratch) {
  const View out = scratch.take(sources.size, items, parts);
  launch_inverse_rows(device, tuning_.rows, {tables_, list(sources), out, x, y});
  return out;
}

void Ring::convert_columns(const Conversion& c, View out, View x, Form form, bool leave_room) {
  constexpr std::size_t kStripsFrom = 40;  // target limbs in all; fewer leave multiprocessors idle
  const bool half_done = form != Form::Coefficients;
  const bool strips = half_done && c.strip_groups.size &&
                      std::size_t(x.items) * x.parts * c.targets.size >= kStripsFrom;
  const ConvertArguments args{tables_,
                              (strips ? c.strip_jobs : c.jobs).data.get(),
                              c.sources.data.get(),
                              c.targets.data.get(),
                              (strips ? c.strip_groups : c.matrices).data.get(),
                              out,
                              x,
                              half_done,
                              form == Form::HalfDoneMontgomery};
  const int jobs = c.jobs.size, sources = c.plan.most_sources();
  strips ? launch_convert_strips(device, c.targets.size / jobs, jobs, sources, leave_room, args)
         : launch_convert_columns(device, tuning_, jobs, sources, args);
}

void Ring::convert(const Conversion& c, View out, View x, int parts, View space) {
  Scratch scratch(space, n);
  if (uses_clusters() &&
      std::size_t(n) * out.items * parts * c.targets.size >= std::size_t(tuning_.whole_from)) {
    const View coefficients = scratch.take(c.sources.size, out.items, parts);
    cluster_ntt(false, {tables_, c.sources.data.get(), coefficients, x});
    convert_columns(c, out, coefficients, Form::Coefficients);
    out.limbs = c.targets.size;
    out.parts = parts;
    return cluster_ntt(true, {tables_, c.targets.data.get(), out, out});
  }
  convert_columns(c, out, inverse_rows(c.sources, x, {}, out.items, parts, scratch),
                  Form::HalfDone);
  launch_forward_rows(device, tuning_.rows, {tables_, list(c.targets), out, parts});
}

void Ring::divide(const Conversion& c, View out, View x, Word galois_inverse, View space) {
  Scratch scratch(space, n);
  const View lowered = scratch.take(out.limbs, out.items, out.parts);
  convert_columns(c, lowered, inverse_rows(c.sources, x, {}, out.items, out.parts, scratch),
                  Form::HalfDone);
  launch_divide_rows(device, tuning_.rows,
                     {tables_, list(c.targets), out, x, lowered, galois_inverse});
}

void Ring::inner_product(const Basis& basis, View out, View raised, View own, View key,
                         const Indices& digits, const Indices& parts, bool on_tensor_cores) {
  launch_inner_product(device, on_tensor_cores ? ProductEngine::Fp64 : ProductEngine::Cuda,
                       {basis.on_device.data.get(), log_n, out, raised, own, key, digits, parts});
}

void Ring::rotated_sums(const Basis& basis, const RotatedSums& sums) {
  launch_rotated_sums(device, {basis.on_device.data.get(), log_n, sums});
}

void Ring::rotated_gemm(const Basis& basis, const RotatedGemm& op, int engine) {
  launch_rotated_gemm(device, gemm_engine(device, engine), {basis.on_device.data.get(), log_n, op});
}

void Ring::gemm(const Basis& basis, const Gemm& op, int engine, View scratch) {
  launch_gemm(device, gemm_engine(device, engine),
              {basis.on_device.data.get(), log_n, op, scratch});
}

void Ring::switch_key(const Conversion& up, const Conversion& down, View out, View a, View b,
                      View key, const Indices& digits, Word galois_inverse, View space) {
  const Job& digit = up.plan.jobs.at(0);
  Scratch scratch(space, n);
  const View removed = scratch.take(down.sources.size, out.items, 2);
  View raised = scratch.take(a.limbs, out.items, digits.size);
  // What follows is dead when `lowered` is written. Reusing it spares L2 the write-back.
  const View lowered = Scratch(scratch).take(out.limbs, out.items, 2);
  raised.limbs +=
      scratch.take(digit.sources + digit.targets - a.limbs, out.items, digits.size).limbs;

  // ModUp.
  const View switched = inverse_rows(up.sources, last_part(a), last_part(b), out.items, 1, scratch);
  convert_columns(up, raised, switched, b.data ? Form::HalfDoneMontgomery : Form::HalfDone);
  // The key product for the primes that ModDown removes, and their conversion to the rest.
  launch_switch_rows(device, tuning_.rows,
                     {tables_, list(down.sources), removed, a, b, raised, key, {}, 1, digits});
  convert_columns(down, lowered, removed, Form::HalfDoneMontgomery, true);
  // The key product for the rest, the end of ModDown, and the automorphism.
  launch_switch_rows(
      device, tuning_.rows,
      {tables_, list(down.targets), out, a, b, raised, key, lowered, galois_inverse, digits});
}

bool Ring::fuses_klss(int width, int removed) const {
  return tuning_.rows == NttEngine::Butterfly && tuning_.columns == NttEngine::Butterfly &&
         tuning_.conversion != ProductEngine::Cuda && fits_recover_columns(device, width, removed);
}

void Ring::switch_key_klss(const Conversion& up, const Basis& basis, const Conversion& recovery,
                           const Conversion& down, View out, View a, View b, View key,
                           const Indices& digits, const Indices& parts, Word galois_inverse,
                           bool on_tensor_cores, View space) {
  const int width = basis.on_device.size;
  require(fuses_klss(width, down.sources.size), "this KLSS key switch cannot be fused");
  const auto& removed = down.plan.sources;
  const auto is_dropped = [&](const Limb& limb) { return limb.origin < up.sources.size; };
  const int dropped = int(std::count_if(removed.begin(), removed.end(), is_dropped));
  Scratch scratch(space, n);
  const View raised = scratch.take(width, out.items, digits.size);
  const View sums = scratch.take(width, out.items, parts.size);
  const View addends = scratch.take(dropped, out.items, 2);
  const View lowered = scratch.take(out.limbs, out.items, 2);

  // ModUp to the auxiliary primes.
  const View switched = inverse_rows(up.sources, last_part(a), last_part(b), out.items, 1, scratch);
  convert_columns(up, raised, switched, b.data ? Form::HalfDoneMontgomery : Form::HalfDone);
  // The key product, between row passes.
  const bool in_one = prefers_product_rows(device, log_n, out.items, digits.size, parts.size);
  if (in_one) {
    launch_product_rows(device, {tables_, basis.on_device.data.get(), sums, raised, key, digits,
                                 parts, on_tensor_cores});
  } else {
    launch_forward_rows(device, tuning_.rows,
                        {tables_, list(basis.on_device), raised, digits.size});
    inner_product(basis, sums, raised, {}, key, digits, parts, on_tensor_cores);
    launch_inverse_rows(device, tuning_.rows, {tables_, list(basis.on_device), sums, sums, {}});
  }
  // Back from the auxiliary primes, with ModDown's conversion.
  if (dropped) {
    launch_unswitched_rows(device,
                           {tables_, {down.sources.data.get(), dropped}, addends, a, b, {}, 1});
  }
  launch_recover_columns(
      device, tuning_.conversion,
      {{tables_, recovery.jobs.data.get(), recovery.sources.data.get(), recovery.targets.data.get(),
        recovery.matrices.data.get(), lowered, sums, true, in_one},
       recovery.jobs.size,
       width,
       list(down.sources),
       addends});
  // The end of ModDown, and the automorphism.
  launch_unswitched_rows(device, {tables_, list(down.targets), out, a, b, lowered, galois_inverse});
}

void Ring::rotate_extended(const Conversion& up, const Basis& basis, View out, View x, View own,
                           View plus, View key, const Indices& digits, Word galois_inverse,
                           View space) {
  Scratch scratch(space, n);
  const View raised = scratch.take(out.limbs, out.items, digits.size);
  convert_columns(up, raised, inverse_rows(up.sources, own, {}, out.items, 1, scratch),
                  Form::HalfDone);
  const SwitchRowsArguments rows{tables_, list(basis.on_device), out,   own, {}, raised, key,
                                 {},      galois_inverse,        digits};
  launch_extended_rows(device, tuning_.rows, {rows, x, plus});
}

}  // namespace fhe::cuda
