#include "src/kernels/gemm/fusion.h"

namespace heddle::kernels {

namespace {

/// What goes with a tile is loaded and used this many columns at a time, so that few values and addresses are live at
/// once.
constexpr int64_t kPiece = 32;

}  // namespace

Fusion::Fusion(Signature& sig, const GemmForm& form, const GemmEpilogue& custom, const GemmExtents& extents,
               bool in_pieces)
    : form_(form), custom_(custom), in_pieces_(in_pieces) {
  const auto& [batch, m, n] = extents;
  const auto layout = [&](int rank, bool may_be_aligned) {
    if (!form.has_dense_extras) return TensorOptions{.strides = Index(rank, TensorOptions::kAny)};
    return TensorOptions{.alignment = may_be_aligned && form.has_aligned_extras ? 16 : 0};
  };
  const auto for_columns = [&](const std::string& name, const std::optional<DType>& type) {
    std::vector<View> halves;
    if (type) halves.push_back(sig.input(name, *type, {extents.n}, layout(1, true)));
    if (type && form.gated()) halves.push_back(sig.input(name + "_up", *type, {extents.n}, layout(1, true)));
    return halves;
  };
  if (form.scaling == Scaling::per_tensor)
    tensor_scales_ = {sig.input("a_scale", f32, {}), sig.input("b_scale", f32, {})};
  biases_ = for_columns("bias", form.bias);
  if (form.row_scale) row_scale_ = sig.input("row_scale", *form.row_scale, {batch, m}, layout(2, false));
  column_scales_ = for_columns("column_scale", form.column_scale);
  if (form.residual) {
    residual_ = sig.input("residual", *form.residual, {batch, m, n}, layout(3, true));
    alpha_.emplace(sig.scalar("alpha", f32));
    beta_.emplace(sig.scalar("beta", f32));
  }
  for (const Tensor& input : custom.inputs) {
    const std::string name = "input" + std::to_string(inputs_.size());
    Index sizes;
    for (int dim = 0; dim < input.rank; ++dim) sizes.emplace_back(sig.dim(name + "_" + std::to_string(dim)));
    inputs_.push_back(sig.input(name, input.type, sizes, layout(input.rank, false)));
  }
}

std::optional<Value> Fusion::factor() const {
  if (tensor_scales_.empty()) return alpha_;
  const Value product = tensor_scales_[0].load({}) * tensor_scales_[1].load({});
  return alpha_ ? product * *alpha_ : product;
}

void Fusion::prefetch(const Tile& tile) const {
  if (residual_ && form_.has_aligned_extras && target().has(Feature::tma))
    tma_prefetch((*residual_)(tile.layer, tile.rows, tile.cols), std::nullopt,
                 {.issuer = Issuer::caller, .when = elect_one()});
}

Fragment Fusion::scale_rows(const Fragment& sum, const std::optional<Value>& factor, const Tile& part) const {
  if (form_.output == i32) return sum;
  if (!row_scale_) return factor ? sum.to(f32) * *factor : sum.to(f32);
  const Fragment scales = load((*row_scale_)(part.layer, part.rows), sum.layout().without(1)).to(f32);
  return sum.to(f32) * (factor ? scales * *factor : Fragment(scales));
}

void Fusion::shift_columns(std::vector<Fragment>& sums, const Slice& cols) const {
  const int halves = form_.gated() ? 2 : 1;
  const int64_t width = sums[0].shape()[1] / halves;
  const int64_t step = in_pieces_ ? kPiece : width;
  for (int half = 0; half < halves && (form_.bias || form_.column_scale); ++half) {
    for (int64_t first = 0; first < width; first += step) {
      const int64_t count = std::min(step, width - first);
      const Slice part = range(half * width + first, count);
      const auto along = [&](const std::vector<View>& vectors) {
        return load(vectors[half](cols)(range(first, count)), sums[0](all, part).layout().without(0)).to(f32);
      };
      if (form_.column_scale) {
        for (const Fragment scale = along(column_scales_); Fragment& sum : sums) sum(all, part) *= scale;
      }
      if (form_.bias) {
        for (const Fragment bias = along(biases_); Fragment& sum : sums) sum(all, part) += bias;
      }
    }
  }
}

Fragment Fusion::activated(const Fragment& x) const {
  switch (form_.activation) {
    case Activation::none: return x;
    case Activation::gelu: return activation::gelu(x);
    // The fast form's error is lost in the rounding to bf16, and would show in a wider type.
    case Activation::gelu_tanh: return form_.output == bf16 ? activation::fast_gelu_tanh(x) : activation::gelu_tanh(x);
    case Activation::relu: return max(x, 0);
    default: return activation::silu(x);
  }
}

Fragment Fusion::finish(const Fragment& sum, const Tile& part) const {
  const int64_t width = sum.shape()[1] / (form_.gated() ? 2 : 1);
  const auto finish_columns = [&](int64_t first, int64_t count, const Slice& cols) {
    Fragment result = activated(sum(all, range(first, count)));
    if (form_.gated()) result *= sum(all, range(width + first, count));
    if (residual_) {
      // As in BLAS, with a beta of 0 the residual is not read, and may hold NaN.
      const Fragment residual = load((*residual_)(part.layer, part.rows, cols), result.layout(), {.when = *beta_ != 0});
      result = fma(residual.to(f32), *beta_, result);
    }
    return (custom_.apply ? custom_.apply({result, part.layer, part.rows, cols, inputs_}) : result).to(form_.output);
  };
  const auto finish_pieces = [&] {
    Fragment result = full(sum(all, range(0, width)).layout(), constant(f32, 0).to(form_.output));
    for (int64_t first = 0; first < width; first += kPiece) {
      const int64_t count = std::min(kPiece, width - first);
      result(all, range(first, count)) = finish_columns(first, count, part.cols(range(first, count)));
    }
    return result;
  };
  Fragment result =
      in_pieces_ && form_.loads_tiles() && width > kPiece ? finish_pieces() : finish_columns(0, width, part.cols);
  // An input may be c itself. Then these reads of it must come before the TMA store, which is in the async proxy.
  if ((residual_ || !inputs_.empty()) && form_.c == Storage::k_inner && target().has(Feature::tma))
    fence_async_proxy(Space::global);
  return result;
}

Fragment Fusion::apply(const Fragment& sum, const Tile& part) const {
  std::vector<Fragment> sums{scale_rows(sum, factor(), part)};
  shift_columns(sums, part.cols);
  return finish(sums[0], part);
}

}  // namespace heddle::kernels
