#include "samples/kernels/gated_delta_rule.h"

#include <cmath>
#include <map>

#include "samples/export_support.h"

namespace samples {
namespace {

void define_gated_delta_rule(hd::OperationSignature& op) {
  const hd::SizeExpr batch = op.dim("batch", {"1", "sequences"});
  const hd::SizeExpr seq = op.dim("seq", {"150", "tokens in each"});
  const hd::SizeExpr heads = op.dim("heads", {"2", "heads"});
  const hd::SizeExpr dim = op.dim("dim", {"128", "a head's width: 64 or 128"});
  const hd::DType type = op.type_key("dtype", hd::bf16, {.help = "bf16 or f16", .type_of = "q"});
  const hd::TensorExpr q = op.input("q", type, {batch, seq, heads, dim});
  const hd::TensorExpr k = op.input("k", type, {batch, seq, heads, dim});
  const hd::TensorExpr v = op.input("v", type, {batch, seq, heads, dim});
  const hd::TensorExpr g = op.input("g", hd::f32, {batch, seq, heads});
  const hd::TensorExpr beta = op.input("beta", hd::f32, {batch, seq, heads});
  const hd::TensorExpr o = op.output("o", type, {batch, seq, heads, dim});
  const hd::TensorExpr state = op.output("state", hd::f32, {batch, heads, dim, dim});
  const hd::SizeExpr chunks = hd::ceil_div(seq, kDeltaChunk);
  const hd::TensorExpr solves = op.temporary(type, {batch, heads, chunks, kDeltaChunk, kDeltaChunk});
  const hd::TensorExpr scores = op.temporary(type, {batch, heads, chunks, kDeltaChunk, kDeltaChunk});
  const hd::TensorExpr decays = op.temporary(hd::f32, {batch, heads, chunks, kDeltaChunk});
  op.on_call([&] {
    const auto width = static_cast<int>(op.value(hd::min(dim, INT32_MAX)));
    op.launch({delta_rule_chunks, type, width}, q, k, g, beta, solves, scores, decays);
    op.launch({delta_rule_recurrence, type, width}, q, k, v, solves, scores, decays, o, state);
  });
}

/// Keys of unit length, betas from a sigmoid, and gates that remember some hundreds of tokens.
void shape_inputs(const hd::Keys& keys, hd::HostTensors& inputs) {
  const int64_t dim = keys.count("dim");
  const auto [k, g, beta] = std::array{&inputs.at("k"), &inputs.at("g"), &inputs.at("beta")};
  for (int64_t row = 0; row < g->size(); ++row) {
    g->set(row, -std::log1p(std::exp((*g)[row])) / 16);
    beta->set(row, 1 / (1 + std::exp((*beta)[row])));
    double squares = 0;
    for (int64_t at = row * dim; at < (row + 1) * dim; ++at) squares += (*k)[at] * (*k)[at];
    for (int64_t at = row * dim; at < (row + 1) * dim; ++at) k->set(at, (*k)[at] / std::sqrt(squares));
  }
}

/// The rule token by token. Each column of a head's S is a recurrence of its own, which runs only as far as is asked.
class Recurrence {
 public:
  Recurrence(const hd::Keys& keys, const hd::HostTensors& inputs)
      : inputs_(inputs), seq_(keys.count("seq")), heads_(keys.count("heads")), dim_(keys.count("dim")) {}

  double operator()(const std::string& output, int64_t index) {
    const int64_t row = index / dim_;
    if (output == "state")
      return column_after(row / dim_ / heads_, row / dim_ % heads_, index % dim_, seq_)[row % dim_];
    const std::vector<double>& column =
        column_after(row / heads_ / seq_, row % heads_, index % dim_, row / heads_ % seq_ + 1);
    return dot(column, inputs_.at("q"), row) / std::sqrt(dim_);
  }

 private:
  /// What has decayed by more than e to this power is left out.
  static constexpr double kForgotten = -25;

  struct Column {
    int64_t tokens = 0;
    std::vector<double> values;
  };

  double dot(const std::vector<double>& column, const hd::HostTensor& rows, int64_t row) const {
    double sum = 0;
    for (int64_t at = 0; at < dim_; ++at) sum += column[at] * rows[row * dim_ + at];
    return sum;
  }

  const std::vector<double>& column_after(int64_t sequence, int64_t head, int64_t index, int64_t tokens) {
    const auto [k, v, g, beta] = std::array{&inputs_.at("k"), &inputs_.at("v"), &inputs_.at("g"), &inputs_.at("beta")};
    const auto row_of = [&](int64_t token) { return (sequence * seq_ + token) * heads_ + head; };
    Column& column = columns_[{sequence, head, index}];
    if (column.values.empty() || column.tokens > tokens) column = {0, std::vector<double>(dim_)};
    int64_t first = tokens;
    for (double decay = 0; first > column.tokens && decay > kForgotten;) decay += (*g)[row_of(--first)];
    for (int64_t token = first; token < tokens; ++token) {
      const int64_t row = row_of(token);
      const double decay = std::exp((*g)[row]);
      const double update = (*beta)[row] * ((*v)[row * dim_ + index] - decay * dot(column.values, *k, row));
      for (int64_t at = 0; at < dim_; ++at)
        column.values[at] = decay * column.values[at] + update * (*k)[row * dim_ + at];
    }
    column.tokens = tokens;
    return column.values;
  }

  const hd::HostTensors& inputs_;
  int64_t seq_, heads_, dim_;
  std::map<std::array<int64_t, 3>, Column> columns_;
};

const hd::Export kGatedDeltaRule(
    "gated_delta_rule", define_gated_delta_rule,
    {.summary = "o[batch, seq, heads, dim] and the last state of Gated DeltaNet's linear attention",
     .reference = [](const hd::Keys& keys, const hd::HostTensors& inputs) { return Recurrence(keys, inputs); },
     .shape_inputs = shape_inputs,
     // Each operand of the tensor cores is rounded to the inputs' type.
     .tolerance = [](const hd::Keys& keys, hd::DType) { return keys.type("dtype") == hd::bf16 ? 0x1p-7 : 0x1p-10; },
     .bench_cases = {"batch=2 seq=8192 heads=32 dim=128"}});

}  // namespace
}  // namespace samples
