#include "src/kernels/attention/reference.h"

#include <algorithm>
#include <cmath>

#include "src/kernels/attention/form.h"

namespace heddle::kernels {
namespace {

/// One head of one query, or of one key.
struct Row {
  /// -1 if it lies in none.
  int64_t sequence = -1;
  int64_t position = 0, head = 0;
};

/// The rows of each sequence in a tensor that is taken as [rows, heads, dim].
class SequenceRows {
 public:
  SequenceRows(int64_t sequences, int64_t each) {
    for (int64_t index = 0; index <= sequences; ++index) starts_.push_back(index * each);
  }
  SequenceRows(const HostTensor& offsets, int64_t rows) {
    for (int64_t index = 0; index < offsets.size(); ++index)
      starts_.push_back(std::clamp(static_cast<int64_t>(offsets[index]), starts_.empty() ? 0 : starts_.back(), rows));
  }

  int64_t first(int64_t sequence) const { return starts_[sequence]; }
  int64_t count(int64_t sequence) const { return starts_[sequence + 1] - starts_[sequence]; }
  Row find(int64_t row, int64_t head) const {
    const auto after = std::ranges::upper_bound(starts_, row);
    if (after == starts_.begin() || after == starts_.end()) return {};
    return {after - starts_.begin() - 1, row - after[-1], head};
  }

 private:
  std::vector<int64_t> starts_;
};

using Numbers = std::vector<double>;

const HostTensor& keys_or_values(const HostTensors& inputs, const std::string& letter) {
  if (inputs.contains("cache")) return inputs.at("cache");
  return inputs.at(inputs.contains("table") ? letter + "_cache" : letter);
}

class ExactAttention {
 public:
  ExactAttention(const Keys& keys, const HostTensors& inputs)
      : inputs_(inputs),
        q_(inputs.at("q")),
        k_(keys_or_values(inputs, "k")),
        v_(keys_or_values(inputs, "v")),
        table_(optional("table")),
        bias_(optional("bias")),
        mask_(optional("mask")),
        block_mask_(optional("block_mask")),
        heads_(q_.shape.end()[-2]),
        kv_heads_(inputs.contains("cache") ? 1 : k_.shape.end()[-2]),
        dim_(q_.shape.back()),
        value_dim_(inputs.contains("cache") ? 512 : v_.shape.back()),
        queries_(rows_of(q_, "cu_seqlens_q")),
        keys_(rows_of(k_, "cu_seqlens_k")),
        causal_(keys.flag("causal")),
        window_(keys.count("window")),
        softcap_(keys.real("softcap")),
        scale_((keys.text("scale") == "auto" ? 1 / std::sqrt(dim_) : keys.real("scale")) * keys.real("k_scale", 1)),
        value_scale_(keys.real("v_scale", 1)) {}

  /// Each output's row is kept for as long as the same one is asked about.
  double operator()(const std::string& output, int64_t index) {
    const int64_t width = output == "lse" ? 1 : (output == "o" || output == "dv" ? value_dim_ : dim_);
    if (output != kept_output_ || index / width != kept_row_) {
      kept_output_ = output;
      kept_row_ = index / width;
      kept_ = row_of(output, kept_row_);
      kept_.resize(width);
    }
    return kept_[index % width];
  }

 private:
  struct Score {
    /// Minus infinity if it is masked.
    double value = -HUGE_VAL;
    /// Its derivative by the product of query and key.
    double slope = 0;
  };

  const HostTensor* optional(const std::string& name) const {
    return inputs_.contains(name) ? &inputs_.at(name) : nullptr;
  }

  SequenceRows rows_of(const HostTensor& tensor, const std::string& offsets) const {
    if (inputs_.contains(offsets)) return {inputs_.at(offsets), tensor.shape[0]};
    return {tensor.shape[0], tensor.shape.size() == 4 ? tensor.shape[1] : 1};
  }

  int64_t count_keys(int64_t sequence) const {
    if (!table_) return keys_.count(sequence);
    return std::clamp<int64_t>(static_cast<int64_t>(inputs_.at("lengths")[sequence]), 0,
                               table_->shape[1] * k_.shape[1]);
  }

  /// These count rows of one head. A key on a page that the cache lacks has -1.
  int64_t query_row(const Row& query) const {
    return (queries_.first(query.sequence) + query.position) * heads_ + query.head;
  }
  int64_t key_row(const Row& query, int64_t key) const {
    const int64_t kv_head = query.head / (heads_ / kv_heads_);
    if (!table_) return (keys_.first(query.sequence) + key) * kv_heads_ + kv_head;
    const auto page = static_cast<int64_t>((*table_)[query.sequence * table_->shape[1] + key / k_.shape[1]]);
    return page < 0 || page >= k_.shape[0] ? -1 : (page * k_.shape[1] + key % k_.shape[1]) * kv_heads_ + kv_head;
  }

  /// An LSE has its heads before its queries, unless there is one query for each sequence.
  int64_t lse_length() const {
    return q_.shape.size() == 4 ? q_.shape[1] : (inputs_.contains("cu_seqlens_q") ? q_.shape[0] : 1);
  }
  int64_t lse_position(const Row& query) const {
    const int64_t row = query_row(query) / heads_;
    return (row / lse_length() * heads_ + query.head) * lse_length() + row % lse_length();
  }

  static double dot(const HostTensor& a, int64_t a_row, const HostTensor& b, int64_t b_row) {
    const int64_t width = a.shape.back();
    double sum = 0;
    for (int64_t at = 0; at < width && b_row >= 0; ++at) sum += a[a_row * width + at] * b[b_row * width + at];
    return sum;
  }

  static void add(Numbers& sums, double factor, const HostTensor& from, int64_t row) {
    for (int64_t at = 0; at < std::ssize(sums) && row >= 0; ++at)
      sums[at] += factor * from[row * from.shape.back() + at];
  }

  /// Of a tensor whose dimensions of 1 stand for all.
  static double element(const HostTensor& tensor, const Shape& position) {
    int64_t index = 0;
    for (size_t dim = 0; dim < position.size(); ++dim)
      index = index * tensor.shape[dim] + (tensor.shape[dim] == 1 ? 0 : position[dim]);
    return tensor[index];
  }

  Score score(const Row& query, int64_t key) const {
    const auto& [sequence, position, head] = query;
    const int64_t distance = position + count_keys(sequence) - queries_.count(sequence) - key;
    if (causal_ && (distance < 0 || (window_ > 0 && distance >= window_))) return {};
    if (mask_ && element(*mask_, {sequence, head, position, key}) == 0) return {};
    if (block_mask_ && element(*block_mask_, {sequence, head, position / kMaskBlock, key / kMaskBlock}) == 0) return {};
    Score result{scale_ * dot(q_, query_row(query), k_, key_row(query, key)), scale_};
    if (softcap_ > 0) {
      const double bent = std::tanh(result.value / softcap_);
      result = {softcap_ * bent, scale_ * (1 - bent * bent)};
    }
    if (bias_) result.value += element(*bias_, {sequence, head, position, key});
    return result;
  }

  /// The output, and after it the LSE.
  Numbers attend(const Row& query) const {
    const double sink = inputs_.contains("sinks") ? inputs_.at("sinks")[query.head] : -HUGE_VAL;
    Numbers scores(query.sequence < 0 ? 0 : count_keys(query.sequence));
    double top = std::max(sink, -1e300);
    for (int64_t key = 0; key < std::ssize(scores); ++key) top = std::max(top, scores[key] = score(query, key).value);
    double sum = std::exp(sink - top);
    for (const double each : scores) sum += std::exp(each - top);
    Numbers output(value_dim_);
    for (int64_t key = 0; key < std::ssize(scores); ++key) {
      if (scores[key] != -HUGE_VAL)
        add(output, value_scale_ * std::exp(scores[key] - top) / sum, v_, key_row(query, key));
    }
    output.push_back(top + std::log(sum));
    return output;
  }

  /// Adds one score's share of a gradient. The weights follow from the `lse` that was given.
  void differentiate(Numbers& sums, const std::string& output, const Row& query, int64_t key) const {
    const double lse = inputs_.at("lse")[lse_position(query)];
    const auto [value, slope] = score(query, key);
    if (value == -HUGE_VAL || lse == -HUGE_VAL) return;
    const HostTensor& d_o = inputs_.at("do");
    const int64_t row = query_row(query);
    const double weight = std::exp(value - lse);
    if (output == "dv") return add(sums, weight, d_o, row);
    const double d_score =
        slope * weight * (dot(d_o, row, v_, key_row(query, key)) - dot(d_o, row, inputs_.at("o"), row));
    add(sums, d_score, output == "dq" ? k_ : q_, output == "dq" ? key_row(query, key) : row);
  }

  Numbers row_of(const std::string& output, int64_t row) const {
    if (output == "lse") {
      const int64_t head = row / lse_length() % heads_;
      Row query = queries_.find(row / lse_length() / heads_ * lse_length() + row % lse_length(), head);
      query.head = head;
      return {attend(query).back()};
    }
    Numbers sums(output == "dv" ? value_dim_ : dim_);
    if (output == "o" || output == "dq") {
      const Row query = queries_.find(row / heads_, row % heads_);
      if (output == "o") return attend(query);
      for (int64_t key = 0; query.sequence >= 0 && key < count_keys(query.sequence); ++key)
        differentiate(sums, output, query, key);
      return sums;
    }
    const Row key = keys_.find(row / kv_heads_, row % kv_heads_);
    const int64_t group = heads_ / kv_heads_;
    for (int64_t each = 0; key.sequence >= 0 && each < queries_.count(key.sequence) * group; ++each)
      differentiate(sums, output, {key.sequence, each / group, key.head * group + each % group}, key.position);
    return sums;
  }

  const HostTensors& inputs_;
  const HostTensor &q_, &k_, &v_;
  const HostTensor *table_, *bias_, *mask_, *block_mask_;
  const int64_t heads_, kv_heads_, dim_, value_dim_;
  const SequenceRows queries_, keys_;
  const bool causal_;
  const int64_t window_;
  const double softcap_, scale_, value_scale_;
  std::string kept_output_;
  int64_t kept_row_ = -1;
  Numbers kept_;
};

}  // namespace

Reference attention_reference(const Keys& keys, const HostTensors& inputs) { return ExactAttention(keys, inputs); }

}  // namespace heddle::kernels
