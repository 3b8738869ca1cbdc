// What the launcher checks and times the norms and their gradients by.

#include <algorithm>
#include <cmath>

#include "src/kernels/rows/declaration.h"
#include "src/kernels/support.h"

namespace heddle::kernels {
namespace {

const HostTensor* find(const HostTensors& inputs, const std::string& name) {
  return inputs.contains(name) ? &inputs.at(name) : nullptr;
}

/// The rows that a norm sees, and those rows normalized.
class HostNorm {
 public:
  HostNorm(bool centers, const Keys& keys, const HostTensors& inputs)
      : cols(keys.count("cols")),
        x_(inputs.at("x")),
        residual_(find(inputs, "residual")),
        centers_(centers),
        eps_(keys.real("eps")),
        moments_(std::make_shared<std::vector<std::optional<Moments>>>(keys.count("rows"))) {}

  double sum(int64_t index) const {
    return residual_ ? decode(x_.type, encode(x_.type, x_[index] + (*residual_)[index])) : x_[index];
  }
  double scale(int64_t row) const { return moments(row).scale; }
  double unit(int64_t index) const {
    const Moments& row = moments(index / cols);
    return (sum(index) - row.mean) * row.scale;
  }

  const int64_t cols;

 private:
  struct Moments {
    double mean = 0, scale = 0;
  };

  const Moments& moments(int64_t row) const {
    std::optional<Moments>& known = (*moments_)[row];
    if (known) return *known;
    const auto count = static_cast<double>(cols);
    double total = 0;
    for (int64_t col = 0; centers_ && col < cols; ++col) total += sum(row * cols + col);
    const double mean = total / count;
    double squares = 0;
    for (int64_t col = 0; col < cols; ++col) {
      const double centered = sum(row * cols + col) - mean;
      squares += centered * centered;
    }
    return known.emplace(Moments{mean, 1 / std::sqrt(squares / count + eps_)});
  }

  const HostTensor& x_;
  const HostTensor* residual_;
  bool centers_;
  double eps_;
  std::shared_ptr<std::vector<std::optional<Moments>>> moments_;
};

Reference norm_reference(bool centers, const Keys& keys, const HostTensors& inputs) {
  const HostNorm norm(centers, keys, inputs);
  const auto y = [norm, &w = inputs.at("w"), bias = find(inputs, "bias")](int64_t index) {
    return norm.unit(index) * w[index % norm.cols] + (bias ? (*bias)[index % norm.cols] : 0);
  };
  const bool is_scaled = keys.text("scales") != "none";
  const int64_t block = keys.text("scales") == "block" ? kNormScaleBlock : std::max<int64_t>(norm.cols, 1);
  const int64_t across = std::max<int64_t>(divide_up(norm.cols, block), 1);
  const auto y_scale = memoized([=](int64_t index) {
    double greatest = 1e-30;
    const int64_t first = index % across * block;
    for (int64_t col = first; col < std::min(first + block, norm.cols); ++col)
      greatest = std::max(greatest, std::fabs(y(index / across * norm.cols + col)));
    return greatest / kGreatestE4m3;
  });
  return [=](const std::string& output, int64_t index) {
    if (output == "sum") return norm.sum(index);
    if (output == "y_scale") return y_scale(index);
    return is_scaled ? y(index) / y_scale(index / norm.cols * across + index % norm.cols / block) : y(index);
  };
}

Reference norm_backward_reference(bool centers, const Keys& keys, const HostTensors& inputs) {
  const HostNorm norm(centers, keys, inputs);
  const int64_t cols = norm.cols;
  const HostTensor& dy = inputs.at("dy");
  const auto g = [=, &dy, &w = inputs.at("w")](int64_t index) { return w[index % cols] * dy[index]; };
  const auto means = memoized([=](int64_t row) {
    std::pair<double, double> sums;
    for (int64_t index = row * cols; index < (row + 1) * cols; ++index) {
      sums.first += centers ? g(index) / static_cast<double>(cols) : 0;
      sums.second += g(index) * norm.unit(index) / static_cast<double>(cols);
    }
    return sums;
  });
  // All columns at once, which goes through memory in order.
  const auto column_sums = memoized([=, &dy, rows = keys.count("rows")](int64_t is_weighted) {
    std::vector<double> sums(cols);
    for (int64_t index = 0, row = 0; row < rows; ++row) {
      for (double& sum : sums) {
        sum += is_weighted ? dy[index] * norm.unit(index) : dy[index];
        ++index;
      }
    }
    return sums;
  });
  return [=, dsum = find(inputs, "dsum")](const std::string& output, int64_t index) {
    if (output != "dx") return column_sums(output == "dw")[index];
    const auto [mean_g, mean_g_unit] = means(index / cols);
    return (g(index) - mean_g - norm.unit(index) * mean_g_unit) * norm.scale(index / cols) +
           (dsum ? (*dsum)[index] : 0);
  };
}

/// Those of every row operation, and two widths with each of `forms`.
std::vector<std::string> cases(const std::string& usual, const std::vector<std::string>& forms) {
  std::vector<std::string> all = row_cases(usual);
  for (const std::string& form : forms) {
    const std::vector<std::string> more = row_cases(usual + " " + form);
    all.insert(all.end(), more.begin() + 1, more.begin() + 3);
  }
  return all;
}

}  // namespace

OperationOptions norm_options(bool centers) {
  return {
      .summary = centers
                     ? "y[rows, cols] = (x - mean(x)) / sqrt(variance(x) + eps) * w[cols] + bias[cols], along each row"
                     : "y[rows, cols] = x / sqrt(mean(x^2) + eps) * w[cols], along each row",
      .reference = [=](const Keys& keys, const HostTensors& inputs) { return norm_reference(centers, keys, inputs); },
      .bench_cases = cases(centers ? "bias=bf16" : "", {"residual=bf16", "scales=row", "scales=block",
                                                        "residual=bf16 scales=row", "residual=bf16 scales=block"}),
      .gradient = centers ? "layer_norm_backward" : "rmsnorm_backward",
      .gradient_aliases = {{"sum", "x"}, {"dresidual", "dx"}}};
}

OperationOptions norm_backward_options(bool centers) {
  return {.summary = centers ? "the gradients of layer_norm: dx[rows, cols], dw[cols] and dbias[cols]"
                             : "the gradients of rmsnorm: dx[rows, cols] and dw[cols]",
          .reference = [=](const Keys& keys,
                           const HostTensors& inputs) { return norm_backward_reference(centers, keys, inputs); },
          .bench_cases = cases(centers ? "bias=bf16" : "", {"dsum=bf16"})};
}

}  // namespace heddle::kernels
