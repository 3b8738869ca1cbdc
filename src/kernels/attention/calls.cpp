// The C++ calls of the attention operations.

#include "heddle/kernels/paged_attention.h"
#include "src/kernels/attention/forward/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// `options` are either kind.
template <class Options>
Keys score_keys(const Options& options) {
  Keys keys{{{"causal", options.causal ? "1" : "0"}}};
  if (options.scale) keys.values["scale"] = exact_text(*options.scale);
  if (options.window != 0) keys.values["window"] = std::to_string(options.window);
  if (options.softcap != 0) keys.values["softcap"] = exact_text(options.softcap);
  return keys;
}

Tensors with_options(Tensors tensors, const AttentionOptions& options) {
  if (options.ragged) {
    tensors["cu_seqlens_q"] = options.ragged->cu_seqlens_q;
    tensors["cu_seqlens_k"] = options.ragged->cu_seqlens_k;
  }
  add_present(
      tensors,
      {{"bias", options.bias}, {"mask", options.mask}, {"block_mask", options.block_mask}, {"lse", options.lse}});
  return tensors;
}

Tensors forward_tensors(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                        const AttentionOptions& options) {
  Tensors tensors = with_options({{"q", q}, {"k", k}, {"v", v}, {"o", o}}, options);
  add_present(tensors, {{"sinks", options.sinks}});
  return tensors;
}

Keys forward_keys(const AttentionOptions& options) {
  Keys keys = score_keys(options);
  if (options.lse) keys.values["lse"] = "1";
  if (options.config) keys.values["config"] = config_text(*options.config);
  return keys;
}

const Operation& attention_operation() {
  static const Operation& found = operation_named("attention");
  return found;
}

void run_paged(const Operation& operation, const Device& device, const LaunchOptions& launch, Tensors tensors,
               const PageTable& pages, const PagedAttentionOptions& options) {
  tensors["table"] = pages.table;
  tensors["lengths"] = pages.lengths;
  add_present(tensors, {{"cu_seqlens_q", options.cu_seqlens_q}, {"sinks", options.sinks}, {"lse", options.lse}});
  Keys keys = score_keys(options);
  if (options.lse) keys.values["lse"] = "1";
  add_cache_scales(keys, operation, tensors, options.k_scale, options.v_scale);
  run(operation, device, launch, tensors, keys);
}

}  // namespace

Call attention_call(const Target& target, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& o,
                    const AttentionOptions& options) {
  Keys keys = forward_keys(options);
  keys.values["temporaries"] = "0";
  return only_call(attention_operation(), target, forward_tensors(q, k, v, o, options), keys);
}

void attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
               const Tensor& o, const AttentionOptions& options) {
  const Tensors tensors = forward_tensors(q, k, v, o, options);
  Keys keys = forward_keys(options);
  if (launch.scratch) {
    // The caller may have sized it for other kernels.
    const Dispatcher usual(attention_operation(), device.target(), keys, tensors);
    if (usual.scratch_bytes(device, launch, usual.arrange(tensors)) > launch.scratch_bytes)
      keys.values["temporaries"] = "0";
  }
  run(attention_operation(), device, launch, tensors, keys);
}

void attention_backward(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k,
                        const Tensor& v, const Tensor& o, const Tensor& d_o, const AttentionGradients& gradients,
                        const AttentionOptions& options) {
  static const Operation& operation = operation_named("attention_backward");
  if (!options.lse) throw Error("attention_backward needs the lse that attention wrote; set it in the options of both");
  Keys keys = score_keys(options);
  if (options.deterministic) keys.values["deterministic"] = "1";
  const auto& [dq, dk, dv] = gradients;
  run(operation, device, launch,
      with_options({{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"do", d_o}, {"dq", dq}, {"dk", dk}, {"dv", dv}}, options),
      keys);
}

void paged_attention(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k_cache,
                     const Tensor& v_cache, const PageTable& pages, const Tensor& o,
                     const PagedAttentionOptions& options) {
  static const Operation& operation = operation_named("paged_attention");
  run_paged(operation, device, launch, {{"q", q}, {"k_cache", k_cache}, {"v_cache", v_cache}, {"o", o}}, pages,
            options);
}

void mla_decode(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& cache,
                const PageTable& pages, const Tensor& o, const PagedAttentionOptions& options) {
  static const Operation& operation = operation_named("mla_decode");
  if (options.sinks || options.cu_seqlens_q) throw Error("mla_decode takes neither sinks nor cu_seqlens_q");
  run_paged(operation, device, launch, {{"q", q}, {"cache", cache}, {"o", o}}, pages, options);
}

}  // namespace heddle
