#include "heddle/blocks/epilogue.h"

#include <numbers>

#include "heddle/dsl/launch.h"
#include "heddle/tile/elementwise.h"
#include "src/blocks/aligned.h"

namespace heddle {

namespace {

constexpr double kLog2E = std::numbers::log2e;

/// `factor` times the argument of GELU's tanh.
Value tanh_argument(const Operand& x, double factor) {
  const double slope = factor * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * fma(x * x, slope * 0.044715, slope);
}

}  // namespace

Epilogue::Epilogue(const EpilogueOptions& options, SourceLine at) {
  if (options.buffers != 0) staged_.emplace(TileStoreOptions{options.warpgroups, options.buffers}, at);
}

int64_t Epilogue::shared_bytes(const EpilogueOptions& options) {
  return TileStore::shared_bytes({options.warpgroups, options.buffers});
}

void Epilogue::store(const Fragment& from, const View& to, SourceLine at) {
  const CallSite site(at);
  const bool has_dense_dimension =
      to.rank() == 2 && (to.axis(0).stride.constant() == 1 || to.axis(1).stride.constant() == 1);
  if (!staged_ || !has_dense_dimension || from.shape().size() != 2) return heddle::store(from, to);
  const View aligned = target().has(Feature::tma) ? to : detail::with_aligned_rows(to, true);
  if (TileStore::takes(from.layout())) return (*staged_)(from, aligned);
  if (TileStore::takes(from.layout().transposed())) return (*staged_)(from.transposed(), aligned.transposed());
  heddle::store(from, to);
}

Fragment activation::silu(const Fragment& x, SourceLine at) {
  const CallSite site(at);
  return map(x, [](const Operand& each) { return each * approx::reciprocal(1 + approx::exp2(each * -kLog2E)); });
}

Fragment activation::gelu_tanh(const Fragment& x, SourceLine at) {
  const CallSite site(at);
  return map(x, [](const Operand& each) {
    return each * approx::reciprocal(1 + approx::exp2(tanh_argument(each, -2 * kLog2E)));
  });
}

Fragment activation::fast_gelu_tanh(const Fragment& x, SourceLine at) {
  const CallSite site(at);
  return map(x, [](const Operand& each) {
    const Value half = each * 0.5;
    return fma(approx::tanh(tanh_argument(each, 1)), half, half);
  });
}

Fragment activation::gelu(const Fragment& x, SourceLine at) {
  const CallSite site(at);
  // The tail of the distribution is Abramowitz and Stegun's 7.1.26.
  return map(x, [](const Operand& each) {
    const Value t = approx::reciprocal(fma(abs(each), 0.3275911 / std::numbers::sqrt2, 1));
    Operand series = 1.061405429 / 2;
    for (const double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
      series = fma(series, t, coefficient / 2);
    const Value tail = series * t * approx::exp2(each * each * (-kLog2E / 2));
    return each * select(each < 0, tail, 1 - tail);
  });
}

}  // namespace heddle
