// The definition of sample, and its C++ call.

#include <bit>
#include <cmath>

#include "src/kernels/rows/declaration.h"
#include "src/kernels/sample/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// It depends on the columns alone, so that a row's token does not depend on its batch. A row is spread as widely as
/// pays, since one row's time is that of its passes. One that is too long for the registers is read again in each pass,
/// from L1 or L2.
RowConfig config_for(const Target& target, int width, int64_t vectors) {
  constexpr int kMostThreads = 512, kMostLogits = 32;
  const auto wanted = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(divide_up(vectors, 2))));
  RowConfig config{.threads = std::clamp(wanted, 128, kMostThreads)};
  config.cluster = std::clamp(wanted / config.threads, 1, largest_row_cluster(target));
  config.vectors = std::max(2, static_cast<int>(std::bit_ceil(static_cast<uint64_t>(
                                   divide_up(vectors, int64_t{config.threads} * config.cluster)))));
  if (config.vectors * width > kMostLogits) {
    config.steps = 0;
    config.vectors = 2;
  }
  return config;
}

/// No other config may stand in for the rule's, since it would draw other tokens.
Chooser sample_chooser(const Target& target, int width) {
  const auto rule = [=](const Shape& sizes) { return config_text(config_for(target, width, sizes[0])); };
  return {rule, [=](const std::string& config, const Shape& sizes) { return config == rule(sizes) ? 1 : HUGE_VAL; }};
}

void define_sample(OperationSignature& op) {
  RowDeclaration row(op, "sample", "logits");
  const TensorExpr state =
      op.in_out("state", i64, {row.rows, 2}, {.hint = "it holds a seed and an offset for each row of the logits"});
  const auto by_row = [&](const std::string& name, DType type) {
    const bool is_given = declare_type_of(op, name, to_string(type) + ": a value for each row").has_value();
    return optional_input(op, name, is_given ? std::optional(type) : std::nullopt, {row.rows},
                          "it needs {} of " + to_string(type) + ", one for each row");
  };
  const std::optional<TensorExpr> temperatures = by_row("temperatures", f32);
  const std::optional<TensorExpr> top_ks = by_row("top_ks", i32);
  const std::optional<TensorExpr> top_ps = by_row("top_ps", f32);
  const TensorExpr tokens = op.output("tokens", i64, {row.rows});
  const auto option = [&](const std::optional<TensorExpr>& tensor, const std::string& name, DType type,
                          const std::string& fallback, const std::string& help) -> LaunchOperand {
    if (tensor) return *tensor;
    return op.scalar(name, type, {.fallback = fallback, .help = help, .least = 0});
  };
  const std::vector<LaunchOperand> arguments{
      row.x,
      state,
      tokens,
      option(temperatures, "temperature", f32, "1", "divides the logits; 0 is greedy"),
      option(top_ks, "top_k", i32, "0", "keeps so many of the greatest; 0 keeps all"),
      option(top_ps, "top_p", f32, "1", "then keeps the fewest whose probabilities add up to this")};
  op.on_call([&] {
    row.align_with({});
    if (row.form.alignment == RowAlignment::ragged) row.form.alignment = RowAlignment::none;
    row.form.is_heavy = true;
    row.configure({row.vectors()}, sample_chooser(op.target(), row.form.width()));
    op.launch({record_sample, {row.form, temperatures.has_value(), top_ks.has_value(), top_ps.has_value()}}, arguments);
  });
}

/// With no reference, since a draw has no one right value. Tests hold it to its distribution.
const Export kSample("sample", define_sample,
                     {.summary = "tokens[rows] drawn from logits[rows, cols], with temperature, top-k and top-p",
                      .bench_cases = {"rows=1 cols=128256 temperature=0.6 top_k=50 top_p=0.9",
                                      "rows=64 cols=128256 temperature=0.6 top_k=50 top_p=0.9"}});

}  // namespace

void sample(const Device& device, const LaunchOptions& launch, const Tensor& logits, const Tensor& state,
            const Tensor& tokens, const SampleOptions& options) {
  static const Operation& operation = operation_named("sample");
  Tensors tensors{{"logits", logits}, {"state", state}, {"tokens", tokens}};
  add_present(tensors,
              {{"temperatures", options.temperatures}, {"top_ks", options.top_ks}, {"top_ps", options.top_ps}});
  Keys keys;
  if (!options.temperatures) keys.values["temperature"] = exact_text(options.temperature);
  if (!options.top_ks) keys.values["top_k"] = std::to_string(options.top_k);
  if (!options.top_ps) keys.values["top_p"] = exact_text(options.top_p);
  run(operation, device, launch, tensors, keys);
}

}  // namespace heddle
