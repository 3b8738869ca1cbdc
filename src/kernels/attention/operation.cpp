// The definition of attention, and of its variants.

#include <map>

#include "src/kernels/attention/decode/form.h"
#include "src/kernels/attention/forward/form.h"
#include "src/kernels/attention/reference.h"

namespace heddle {

using namespace kernels;

namespace {

void declare_variant_inputs(OperationSignature& op, const AttentionVariant& variant, AttentionOperands& operands) {
  std::map<std::string, SizeExpr> dims{
      {"batch", operands.batch}, {"seq", operands.seq}, {"kv_seq", operands.kv_seq}, {"heads", operands.heads}};
  for (const AttentionInput& input : variant.inputs) {
    std::vector<SizeExpr> extents;
    for (const std::string& name : input.extents) {
      if (!dims.contains(name)) dims.emplace(name, op.dim(name));
      extents.push_back(dims.at(name));
    }
    operands.variant_inputs.emplace_back(op.input(input.name, input.type, extents));
  }
}

void define_with(OperationSignature& op, const std::string& name,
                 const std::shared_ptr<const AttentionVariant>& variant) {
  AttentionDeclaration declared(op, name);
  const AttentionOperands& operands = declared.operands;
  declared.form.variant = variant;
  declared.declare_unpaged();
  if (variant) declare_variant_inputs(op, *variant, declared.operands);
  declared.declare_unpaged_options();
  declared.declare_sinks();
  declared.declare_outputs();
  const std::string config = op.text_key("config", "auto", {.help = "such as " + config_text({})});
  const bool may_use_temporaries = op.flag_key("temporaries", true, {.help = "0: one kernel, and no temporary memory"});
  op.flag_key("deterministic", false, {.help = "1: its gradient has the same bits on every run, as it has itself"});

  op.on_call([&] {
    declared.settle();
    AttentionForm form = declared.form;
    // Decoding skips no tiles of a block mask.
    if (config == "auto" && !form.has_block_mask) {
      // It is a choice so that a frozen cache with the forward kernel alone can do without.
      if (!form.is_ragged() && op.value(suits_decoding(operands)) &&
          op.choose({0}, may_use_temporaries ? one_of({"decode", "forward"}) : one_of({"forward"})) == "decode")
        return launch_decode(op, form, operands);
      if (form.is_ragged() && may_use_temporaries &&
          op.value(operands.seq <= 64 * operands.batch && operands.seq < operands.kv_seq))
        form = decode_short_sequences(op, form, operands);
    }
    launch_forward(op, form, operands, config, may_use_temporaries);
  });
}

const Export kAttention(
    "attention", [](OperationSignature& op) { define_with(op, "attention", nullptr); }, attention_options());

}  // namespace

Operation define_attention(const std::string& name, AttentionVariant variant, OperationOptions options, SourceLine at) {
  const OperationOptions usual = attention_options();
  if (options.summary.empty()) options.summary = "a variant of attention";
  if (!options.flops) options.flops = usual.flops;
  if (!options.shape_inputs) options.shape_inputs = usual.shape_inputs;
  options.single_launch = usual.single_launch;
  const auto kept = std::make_shared<const AttentionVariant>(std::move(variant));
  const bool has_wrong_gradient = options.gradient == usual.gradient && (kept->score || kept->mask);
  const auto definition = [=](OperationSignature& op) {
    if (has_wrong_gradient) {
      throw Error(name + " names " + usual.gradient +
                  " as its gradient, but that knows nothing of a variant's score or "
                  "mask; to train with a mask, give attention a mask tensor");
    }
    define_with(op, name, kept);
  };
  return define(name, definition, std::move(options), at);
}

}  // namespace heddle
