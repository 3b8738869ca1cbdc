// From a GEMM's arguments to its form and its launch.

#include <algorithm>

#include "src/kernels/gemm/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// As [batch, rows, columns]; a matrix is repeated.
Tensor batched(const Tensor& tensor, int64_t batch) {
  if (tensor.rank == 3) return tensor;
  return {tensor.data,
          tensor.type,
          {batch, tensor.extents[0], tensor.extents[1]},
          {0, tensor.strides[0], tensor.strides[1]},
          tensor.device};
}

Storage storage_of(const Tensor& operand) {
  if (has_aligned_rows(operand, 2)) return Storage::k_inner;
  // wgmma transposes 16-bit types alone.
  return operand.type.bits() == 16 && has_aligned_rows(operand, 1) ? Storage::rows_inner : Storage::strided;
}

GemmSizes checked_sizes(const Tensor& a, const Tensor& b, const Tensor& c, bool gated) {
  const auto refuse = [&](const std::string& rule) {
    throw Error("gemm: a is " + describe(a) + ", b is " + describe(b) + " and c is " + describe(c) + ", but " + rule);
  };
  if ((a.type != bf16 && a.type != f16 && a.type != e4m3) || b.type != a.type)
    refuse("a and b must both be bf16, f16 or e4m3");
  if (c.type != bf16 && c.type != f16 && c.type != f32) refuse("c must be bf16, f16 or f32");
  if (a.rank < 2 || a.rank > 3 || c.rank != a.rank || b.rank < 2 || b.rank > a.rank)
    refuse("they must be [m, k], [n, k] and [m, n], with a batch before a and c, or all three");
  const GemmSizes sizes{a.rank == 3 ? a.extents[0] : 1, a.extents[a.rank - 2], c.extents[c.rank - 1],
                        a.extents[a.rank - 1]};
  if (b.extents[b.rank - 1] != sizes.k) refuse("k, the last dimension of a and of b, must be the same");
  if (c.extents[c.rank - 2] != sizes.m) refuse("c must have the rows of a");
  if (b.extents[b.rank - 2] != sizes.n * (gated ? 2 : 1))
    refuse(gated ? "with SwiGLU, b must have two rows for each column of c" : "c must have a column for each row of b");
  if ((c.rank == 3 && c.extents[0] != sizes.batch) || (b.rank == 3 && b.extents[0] != sizes.batch))
    refuse("their batches must be the same");
  return sizes;
}

Scaling scaling_of(const GemmOptions& options, const Tensor& a, const Tensor& b) {
  if (!options.a_scale && !options.b_scale) return Scaling::none;
  if (!options.a_scale || !options.b_scale || a.type != e4m3)
    throw Error("gemm: a_scale and b_scale go together, and only with e4m3 operands");
  if (options.a_scale->size() == 1 && options.b_scale->size() == 1) return Scaling::per_tensor;
  if (options.a_scale->rank != a.rank || options.b_scale->rank != b.rank) {
    throw Error("gemm: a_scale is " + describe(*options.a_scale) + " and b_scale is " + describe(*options.b_scale) +
                ", but each must have one element, or be [m, ceil(k / 128)] and [ceil(n / 128), ceil(k / 128)]");
  }
  if (options.activation == Activation::swiglu) throw Error("gemm: SwiGLU has no form with block scales");
  return Scaling::per_block;
}

/// The part of a form's identity that does not depend on its config.
std::string identify(const GemmForm& form) {
  std::string id = "gemm ";
  for (const int part : {int{form.input.code}, int{form.output.code}, static_cast<int>(form.a),
                         static_cast<int>(form.b), static_cast<int>(form.c), static_cast<int>(form.scaling),
                         int{form.promotes}, form.bias ? form.bias->code + 1 : 0, static_cast<int>(form.activation)}) {
    id += static_cast<char>('a' + part);
  }
  for (const Tensor& input : form.epilogue.inputs) id += " " + to_string(input.type) + "/" + std::to_string(input.rank);
  return id;
}

/// A server meets the same shapes over and over, and the search takes longer than a launch.
GemmConfig remembered_config(const GemmForm& form, const std::string& id, const GemmSizes& sizes,
                             const Target& target) {
  constexpr size_t kMostShapes = 4096;
  thread_local std::map<std::pair<std::array<int64_t, 6>, std::string>, GemmConfig> known;
  if (known.size() > kMostShapes) known.clear();
  const auto [entry, is_new] =
      known.try_emplace({{sizes.batch, sizes.m, sizes.n, sizes.k, target.sm_count, target.shared_bytes}, id});
  if (is_new) entry->second = choose_config(form, sizes, target);
  return entry->second;
}

}  // namespace

Call gemm_call(const Target& target, const Tensor& a, const Tensor& b, const Tensor& c, const GemmOptions& options) {
  const bool on_blackwell = target.arch == Arch::sm_100a;
  if (!on_blackwell) require_hopper("gemm", target);
  if (on_blackwell && a.type == e4m3) throw Error("gemm has no form for e4m3 on sm_100a; it needs sm_90a");
  if (on_blackwell && options.config) throw Error("gemm takes no config on sm_100a, where its tile is 256 x 256");
  GemmForm form{.input = a.type, .output = c.type, .activation = options.activation, .epilogue = options.epilogue};
  const GemmSizes sizes = checked_sizes(a, b, c, form.gated());
  form.scaling = scaling_of(options, a, b);
  form.promotes = a.type == e4m3 && (!options.fast_accumulation || form.scaling == Scaling::per_block);

  Call call;
  const int halves = form.gated() ? 2 : 1;
  const auto add = [&](const Tensor& tensor) { return std::get<Tensor>(call.arguments.emplace_back(tensor)); };
  form.a = storage_of(add(batched(a, sizes.batch)));
  for (int half = 0; half < halves; ++half)
    form.b = std::max(form.b, storage_of(add(batched(b, sizes.batch).slice(1, half * sizes.n, sizes.n))));
  // A TMA store writes whole units of 16 bytes.
  form.c = has_aligned_rows(add(batched(c, sizes.batch)), 2) && sizes.n * c.type.bytes() % 16 == 0 ? Storage::k_inner
                                                                                                   : Storage::strided;
  for (const std::optional<Tensor>& scale : {options.a_scale, options.b_scale}) {
    if (scale)
      add(form.scaling == Scaling::per_block ? batched(*scale, sizes.batch)
                                             : Tensor(scale->data, scale->type, {}, {}, scale->device));
  }
  if (const std::optional<Tensor>& bias = options.bias) {
    if (bias->shape() != Shape{sizes.n * halves} || !bias->type.is_float()) {
      throw Error("gemm: the bias is " + describe(*bias) + ", but must be " + std::to_string(sizes.n * halves) +
                  " floats, one for each row of b");
    }
    form.bias = bias->type;
    for (int half = 0; half < halves; ++half) add(bias->slice(0, half * sizes.n, sizes.n));
  }
  for (const Tensor& input : options.epilogue.inputs) add(input);

  const std::string id = identify(form);
  if (!on_blackwell) form.config = options.config ? *options.config : remembered_config(form, id, sizes, target);
  if (const char* problem = on_blackwell ? nullptr : form.problem(target))
    throw ResourceError("gemm cannot use the config " + to_string(form.config) + ": " + problem);
  if (!form.epilogue.apply) call.id = id + " " + to_string(form.config);
  if (form.epilogue.apply && !form.epilogue.id.empty())
    call.id = id + " " + to_string(form.config) + " then " + form.epilogue.id;
  call.record = [form = std::move(form), target, on_blackwell] {
    return on_blackwell ? record_blackwell_gemm(form, target) : record_gemm(form, target);
  };
  return call;
}

void gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b, const Tensor& c,
          const GemmOptions& options) {
  Target target = device.target();
  if (launch.max_sms > 0) target.sm_count = std::min(target.sm_count, launch.max_sms);
  run(device, launch, {gemm_call(target, a, b, c, options)});
}

}  // namespace heddle
