// gemm as a C++ call: its options as the operation's keys and tensors.

#include <mutex>

#include "src/kernels/gemm/keys.h"
#include "src/kernels/gemm/launch.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

bool has_epilogue(const GemmOptions& options) { return options.epilogue.apply || !options.epilogue.inputs.empty(); }

const Operation& operation_for(const GemmOptions& options) {
  static const Operation& plain = operation_named("gemm");
  if (!has_epilogue(options)) return plain;
  EpilogueSignature signature;
  std::string name = options.epilogue.id;
  for (const Tensor& input : options.epilogue.inputs) {
    signature.emplace_back(input.type, input.rank);
    name += "\n" + to_string(input.type) + " " + std::to_string(input.rank);
  }
  static std::mutex mutex;
  static auto& defined = *new std::map<std::string, Operation>;
  const std::scoped_lock lock(mutex);
  if (const auto found = defined.find(name); found != defined.end()) return found->second;
  return defined[name] = define("gemm", [signature](OperationSignature& op) { define_gemm(op, signature); });
}

Tensors tensors_of(const Tensor& a, const Tensor& b, const Tensor& c, const GemmOptions& options) {
  Tensors tensors{{"a", a}, {"b", b}, {"c", c}};
  if (options.bias) tensors["bias"] = *options.bias;
  if (options.a_scale) tensors["a_scale"] = *options.a_scale;
  if (options.b_scale) tensors["b_scale"] = *options.b_scale;
  if (options.residual) tensors["residual"] = *options.residual;
  if (options.row_scale) tensors["row_scale"] = *options.row_scale;
  if (options.column_scale) tensors["column_scale"] = *options.column_scale;
  if (options.a_scale && options.b_scale && options.a_scale->size() == 1 && options.b_scale->size() == 1)
    tensors["a_scale"].rank = tensors["b_scale"].rank = 0;
  for (size_t index = 0; index < options.epilogue.inputs.size(); ++index)
    tensors["input" + std::to_string(index)] = options.epilogue.inputs[index];
  return tensors;
}

Keys keys_of(const GemmOptions& options) {
  Keys keys;
  if (options.activation != Activation::none) keys.values["activation"] = name_of(options.activation);
  if (options.tf32) keys.values["tf32"] = "1";
  if (options.batch_invariant) keys.values["batch_invariant"] = "1";
  if (!options.temporaries) keys.values["temporaries"] = "0";
  if (options.fast_accumulation) keys.values["fast_accumulation"] = "1";
  if (options.config) keys.values["config"] = to_string(*options.config);
  return keys;
}

/// The arguments refer to the tensors.
struct BoundGemm {
  BoundGemm(const Target& target, Tensors given, const GemmOptions& options, const Keys& keys)
      : tensors(std::move(given)),
        dispatcher(operation_for(options), target, keys, tensors),
        arguments(dispatcher.arrange(tensors)) {
    if (!options.residual && (options.alpha != 1 || options.beta != 1))
      throw Error("gemm: alpha and beta go with a residual; to scale the product alone, pass a_scale or column_scale");
    if (!options.residual) return;
    arguments.end()[-2] = options.alpha;
    arguments.end()[-1] = options.beta;
  }

  const Tensors tensors;
  const Dispatcher dispatcher;
  std::vector<Argument> arguments;
};

Keys without_temporaries(Keys keys) {
  keys.values["temporaries"] = "0";
  return keys;
}

}  // namespace

Call gemm_call(const Target& target, const Tensor& a, const Tensor& b, const Tensor& c, const GemmOptions& options) {
  const EpilogueScope scope(options.epilogue);
  const BoundGemm bound(target, tensors_of(a, b, c, options), options, without_temporaries(keys_of(options)));
  Call call = std::move(bound.dispatcher.calls(bound.arguments).at(0));
  if (!has_epilogue(options)) return call;
  if (options.epilogue.id.empty()) call.id.clear();
  call.record = [epilogue = options.epilogue, record = std::move(call.record)] {
    const EpilogueScope inner(epilogue);
    return record();
  };
  return call;
}

void gemm(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b, const Tensor& c,
          const GemmOptions& options) {
  if (has_epilogue(options) && options.epilogue.id.empty()) {
    // Nothing tells this epilogue from the last, so its kernel cannot be kept.
    Target target = device.target();
    if (launch.max_sms > 0) target.sm_count = std::min(target.sm_count, launch.max_sms);
    return run(device, launch, {gemm_call(target, a, b, c, options)});
  }
  const EpilogueScope scope(options.epilogue);
  const BoundGemm bound(device.target(), tensors_of(a, b, c, options), options, keys_of(options));
  // The caller may have sized its scratch for other kernels.
  if (!launch.scratch || bound.dispatcher.scratch_bytes(device, launch, bound.arguments) <= launch.scratch_bytes)
    return bound.dispatcher.launch(device, launch, bound.arguments);
  const BoundGemm frugal(device.target(), bound.tensors, options, without_temporaries(keys_of(options)));
  frugal.dispatcher.launch(device, launch, frugal.arguments);
}

void gemm_backward(const Device& device, const LaunchOptions& launch, const Tensor& a, const Tensor& b,
                   const Tensor& dc, const GemmGradients& gradients) {
  static const Operation& operation = operation_named("gemm_backward");
  Tensors tensors{{"a", a}, {"b", b}, {"dc", dc}, {"da", gradients.da}, {"db", gradients.db}};
  add_present(tensors, {{"dbias", gradients.dbias}});
  run(operation, device, launch, tensors, {{{"bias", gradients.dbias ? to_string(gradients.dbias->type) : "none"}}});
}

}  // namespace heddle
