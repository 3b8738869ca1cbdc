#include "src/kernels/gemm/views.h"

namespace heddle::kernels {

TensorOptions options_for(Storage storage) {
  constexpr int64_t kAny = TensorOptions::kAny;
  if (storage == Storage::strided) return {.strides = {kAny, kAny, kAny}};
  return {.alignment = 16, .strides = storage == Storage::k_inner ? Index{kAny, kAny, 1} : Index{kAny, 1, kAny}};
}

GemmExtents::GemmExtents(Signature& sig, const GemmForm& form)
    : batch(sig.dim("batch")),
      m(sig.dim("m")),
      n(sig.dim("n",
                {.multiple_of = form.has_aligned_extras
                                    ? 8
                                    : (form.grouped && form.c == Storage::k_inner ? 16 / form.output.bytes() : 1)})) {}

GemmOperandViews::GemmOperandViews(Signature& sig, const GemmForm& form, const GemmExtents& extents) {
  const auto& [batch, m, n] = extents;
  const Value k = sig.dim("k", {.multiple_of = form.has_whole_vectors ? 16 / form.input.bytes() : 1});
  const Value layers = form.grouped ? sig.dim("groups") : batch;
  const DType b_type = form.other_input.value_or(form.input);
  a = sig.input("a", form.input, {batch, m, k}, options_for(form.a));
  b = sig.input("b", b_type, {layers, n, k}, options_for(form.b));
  if (form.gated()) b_up = sig.input("b_up", b_type, {layers, n, k}, options_for(form.b));
  c = sig.output("c", form.output, {form.writes_parts ? sig.dim("parts") : batch, m, n}, options_for(form.c));
  if (form.scaling != Scaling::per_block) return;
  const auto declare_scale = [&](const char* name, const Operand& count, const Operand& rows,
                                 Storage storage = Storage::strided) {
    return sig.input(name, f32, {count, rows, ceil_div(k, kScaleBlock)}, options_for(storage));
  };
  block_scales = {declare_scale("a_scale", batch, m, form.a_scale),
                  declare_scale("b_scale", layers, ceil_div(n, kScaleBlock))};
  if (form.gated()) block_scales->second_b = declare_scale("b_up_scale", layers, ceil_div(n, kScaleBlock));
}

}  // namespace heddle::kernels
