#include "samples/kernels/moe_route.h"

#include <cmath>
#include <map>
#include <numeric>

#include "samples/export_support.h"

namespace samples {
namespace {

void define_moe_route(hd::OperationSignature& op) {
  const hd::SizeExpr tokens = op.dim("tokens", {"100", "rows of scores"});
  const hd::SizeExpr experts = op.dim("experts", {"60", "up to 512"});
  const auto k = static_cast<int>(std::min<int64_t>(op.count_key("k", 4, {.help = "experts for each token"}), 65536));
  const hd::DType type = op.type_key("dtype", hd::f32, {.help = "f32, bf16 or f16", .type_of = "scores"});
  const std::vector<hd::LaunchOperand> arguments{
      op.input("scores", type, {tokens, experts}),  op.output("chosen", hd::i32, {tokens, k}),
      op.output("weights", hd::f32, {tokens, k}),   op.output("counts", hd::i32, {experts}),
      op.output("offsets", hd::i32, {experts + 1}), op.output("order", hd::i32, {tokens * k})};
  op.on_call([&] {
    op.require(tokens * k <= INT32_MAX - 1024, "tokens * k is {}, which i32 cannot count", tokens * k);
    op.launch({moe_route, type, static_cast<int>(op.value(hd::min(experts, INT32_MAX))), k}, arguments);
  });
}

hd::Reference reference(const hd::Keys& keys, const hd::HostTensors& inputs) {
  const hd::HostTensor& scores = inputs.at("scores");
  const int64_t experts = keys.count("experts");
  const int64_t k = keys.count("k");
  std::map<std::string, std::vector<double>> outputs;
  std::vector<std::vector<int64_t>> positions(experts);
  for (int64_t token = 0; token < keys.count("tokens"); ++token) {
    const auto score = [&](int64_t expert) { return scores[token * experts + expert]; };
    const auto rank = [&](int64_t expert) {
      const double x = score(expert);
      return std::isnan(x) ? std::tuple(-HUGE_VAL, -1, expert) : std::tuple(-x, int{std::signbit(x)}, expert);
    };
    std::vector<int64_t> best(experts);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::partial_sort(best, best.begin() + k, {}, rank);
    double sum = 0;
    for (int64_t place = 0; place < k; ++place) sum += std::exp(score(best[place]) - score(best[0]));
    for (int64_t place = 0; place < k; ++place) {
      outputs["chosen"].push_back(best[place]);
      outputs["weights"].push_back(std::exp(score(best[place]) - score(best[0])) / sum);
      positions[best[place]].push_back(token * k + place);
    }
  }
  outputs["offsets"].push_back(0);
  for (const std::vector<int64_t>& own : positions) {
    outputs["order"].insert(outputs["order"].end(), own.begin(), own.end());
    outputs["counts"].push_back(own.size());
    outputs["offsets"].push_back(outputs["order"].size());
  }
  return [outputs](const std::string& output, int64_t index) { return outputs.at(output)[index]; };
}

const hd::Export kMoeRoute("moe_route", define_moe_route,
                           {.summary = "each token's top k experts, their weights, and the choices in order of expert",
                            .reference = reference,
                            .bench_cases = {"tokens=16384 experts=256 k=8"}});

}  // namespace
}  // namespace samples
