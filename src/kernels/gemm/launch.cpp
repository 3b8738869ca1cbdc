#include "src/kernels/gemm/launch.h"

#include <algorithm>
#include <utility>

#include "src/kernels/gemm/aligned_copy.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

thread_local const GemmEpilogue* current_epilogue = nullptr;

const GemmEpilogue& epilogue_in_scope() {
  static const GemmEpilogue kNone;
  return current_epilogue ? *current_epilogue : kNone;
}

Kernel product_kernel(const Target& target, const GemmForm& form) {
  if (form.writes_parts) return record_gemm(form, {}, target);
  return (form.config.matvec ? record_matvec : record_gemm)(form, epilogue_in_scope(), target);
}

Kernel join_kernel(const Target& target, const GemmForm& form) {
  return record_join(form, epilogue_in_scope(), target);
}

/// The launches of one product.
class ProductLauncher {
 public:
  ProductLauncher(OperationSignature& op, const GemmForm& form, GemmOperands operands, const GemmRequest& request)
      : op_(op), form_(form), operands_(std::move(operands)), request_(request), n_(operands_.c.size(2)) {}

  void run() {
    form_.unit = unit_for(op_.target(), form_.input);
    form_.a = make_addressable(operands_.a, false);
    form_.b = make_addressable(operands_.b, true);
    form_.c = storage_of_output(operands_.c);
    describe_extras();
    if (form_.unit != MatrixUnit::tcgen05) settle_config();
    if (form_.config.global_splits > 1) return launch_in_parts();
    add({operands_.a});
    add(halves(operands_.b, 1));
    add({operands_.c});
    if (form_.scaling == Scaling::per_block) add_block_scales();
    add_fused();
    if (operands_.sizes) add({*operands_.sizes});
    op_.launch({product_kernel, form_}, arguments_);
  }

 private:
  /// A gated GEMM takes the two halves of b, and of what goes with its rows, apart.
  std::vector<TensorExpr> halves(const std::optional<TensorExpr>& tensor, int dim) const {
    if (!tensor) return {};
    return form_.gated() ? std::vector{tensor->slice(dim, 0, n_), tensor->slice(dim, n_, n_)} : std::vector{*tensor};
  }

  Storage storage_of(const TensorExpr& operand) const {
    if (op_.value(has_aligned_rows(operand, 2))) return Storage::k_inner;
    // The matrix units transpose 16-bit types alone.
    return operand.type().bits() == 16 && op_.value(has_aligned_rows(operand, 1)) ? Storage::rows_inner
                                                                                  : Storage::strided;
  }

  /// A TMA store writes whole units of 16 bytes.
  Storage storage_of_output(const TensorExpr& c) const {
    return op_.value(has_aligned_rows(c, 2) && c.size(2) % (16 / c.type().bytes()) == 0) ? Storage::k_inner
                                                                                         : Storage::strided;
  }

  /// Threads load an operand so slowly that a copy always pays. It is a choice so that a frozen cache can do without.
  Storage make_addressable(TensorExpr& operand, bool has_halves) const {
    const bool may_copy = request_.limits.may_use_temporaries;
    if (operand.type() != f32 || !may_copy) {
      Storage storage = Storage::k_inner;
      for (const TensorExpr& part : has_halves ? halves(operand, 1) : std::vector{operand})
        storage = std::max(storage, storage_of(part));
      if (storage != Storage::strided) return storage;
      if (op_.choose({0}, may_copy ? one_of({"copied", "in place"}) : one_of({"in place"})) == "in place")
        return storage;
    }
    operand = aligned_copy(op_, operand, {.rounds_to_tf32 = operand.type() == f32});
    return Storage::k_inner;
  }

  void describe_extras() {
    std::vector<TensorExpr> along_rows = halves(operands_.bias, 0);
    std::ranges::copy(halves(operands_.column_scale, 0), std::back_inserter(along_rows));
    if (operands_.residual) along_rows.push_back(*operands_.residual);
    SizeExpr is_dense = operands_.row_scale ? operands_.row_scale->stride(1) == 1 || operands_.c.size(1) <= 1 : 1;
    for (const std::vector<TensorExpr>& extras : {along_rows, operands_.epilogue_inputs}) {
      for (const TensorExpr& extra : extras) {
        if (extra.rank() > 0) is_dense = is_dense && (extra.stride(-1) == 1 || extra.size(-1) <= 1);
      }
    }
    form_.has_dense_extras = op_.value(is_dense);
    extras_are_aligned_ = n_ % 8 == 0 && form_.has_dense_extras;
    for (const TensorExpr& extra : along_rows)
      extras_are_aligned_ = extras_are_aligned_ && has_aligned_rows(extra, extra.rank() - 1);
    form_.has_aligned_extras = !along_rows.empty() && op_.value(extras_are_aligned_);
  }

  void settle_config() {
    const SizeExpr& k = operands_.a.size(2);
    form_.has_whole_vectors = op_.value(k % (16 / form_.input.bytes()) == 0);
    if (request_.config) {
      form_.config = *request_.config;
    } else if (form_.grouped) {
      form_.config = choose_grouped_config(op_, form_, operands_.c.size(1), operands_.b.size(0));
    } else {
      const bool m_varies = request_.m_varies && op_.value(operands_.c.size(0) == 1);
      form_.config = choose_config(op_, form_, operands_.c, k, request_.limits, m_varies);
    }
    const char* problem = form_.problem(op_.target());
    if (!request_.limits.allow(form_.config))
      problem = "batch_invariant rules out splits and matvec, and global splits need temporaries";
    if (problem) throw ResourceError("gemm cannot use the config " + to_string(form_.config) + ": " + problem);
    // TMA has no use for it, so one kernel serves every k.
    form_.has_whole_vectors &= form_.unit == MatrixUnit::mma_sync || form_.config.matvec;
  }

  void add(const std::vector<TensorExpr>& more) { arguments_.insert(arguments_.end(), more.begin(), more.end()); }

  /// A wide tile gains more from loading a's scales by TMA than a pass that lays them out by column costs.
  TensorExpr fastest_scales_of_a() {
    const TensorExpr& given = operands_.scales[0];
    if (form_.unit != MatrixUnit::wgmma || form_.config.tile_m * form_.config.tile_n < 128 * 128) return given;
    const bool lie_by_column = op_.value(has_aligned_rows(given, 1));
    // It is a choice so that a frozen cache can do without the pass.
    const Chooser ways = request_.limits.may_use_temporaries ? one_of({"copied", "in place"}) : one_of({"in place"});
    if (!lie_by_column && op_.choose({0}, ways) == "in place") return given;
    form_.a_scale = Storage::rows_inner;
    return lie_by_column ? given : aligned_copy(op_, given.transposed()).transposed();
  }

  void add_block_scales() {
    const TensorExpr& of_b = operands_.scales[1];
    add({fastest_scales_of_a()});
    if (!form_.gated()) return add({of_b});
    op_.require(n_ % kScaleBlock == 0,
                "with SwiGLU and block scales, each half of b must have a multiple of 128 rows, not {}", n_);
    const SizeExpr blocks = n_ / kScaleBlock;
    add({of_b.slice(1, 0, blocks), of_b.slice(1, blocks, blocks)});
  }

  void add_fused() {
    if (form_.scaling == Scaling::per_tensor) add(operands_.scales);
    add(halves(operands_.bias, 0));
    if (const std::optional<TensorExpr>& scale = operands_.row_scale)
      add({scale->view({scale->size(0), scale->size(1)}, {scale->stride(0), scale->stride(1)})});
    add(halves(operands_.column_scale, 0));
    if (operands_.residual) add({*operands_.residual});
    arguments_.insert(arguments_.end(), operands_.factors.begin(), operands_.factors.end());
    add(operands_.epilogue_inputs);
  }

  void launch_in_parts() {
    const int splits = form_.config.global_splits;
    const SizeExpr& batch = operands_.c.size(0);
    const SizeExpr& m = operands_.c.size(1);
    const SizeExpr& width = operands_.b.size(1);
    const TensorExpr parts = op_.temporary(form_.sum_type(), {batch * splits, m, width});
    GemmForm first = form_.for_parts();
    first.c = storage_of_output(parts);
    op_.launch({product_kernel, first}, operands_.a, operands_.b, parts, splits);

    // One kernel joins the parts of every config.
    GemmForm second = form_;
    second.config = {};
    second.has_aligned_extras = op_.value(extras_are_aligned_);
    add(halves(parts.view({batch, splits, m, width}, {splits * m * width, m * width, width, 1}), 3));
    add({operands_.c});
    add_fused();
    op_.launch({join_kernel, second}, arguments_);
  }

  OperationSignature& op_;
  GemmForm form_;
  GemmOperands operands_;
  const GemmRequest& request_;
  const SizeExpr n_;
  SizeExpr extras_are_aligned_ = 0;
  std::vector<LaunchOperand> arguments_;
};

}  // namespace

EpilogueScope::EpilogueScope(const GemmEpilogue& epilogue) : outer_(std::exchange(current_epilogue, &epilogue)) {}
EpilogueScope::~EpilogueScope() { current_epilogue = outer_; }

MatrixUnit unit_for(const Target& target, DType input) {
  if (target.has(Feature::wgmma)) return MatrixUnit::wgmma;
  return target.has(Feature::tcgen05) && input.bits() == 16 ? MatrixUnit::tcgen05 : MatrixUnit::mma_sync;
}

TensorExpr batched(const TensorExpr& tensor, const SizeExpr& batch) {
  if (tensor.rank() == 3) return tensor;
  return tensor.view({batch, tensor.size(0), tensor.size(1)}, {0, tensor.stride(0), tensor.stride(1)});
}

SizeExpr has_even_rows(const TensorExpr& batch) {
  return batch.size(0) <= 1 || batch.size(1) <= 1 || batch.stride(0) == batch.size(1) * batch.stride(1);
}

TensorExpr stacked(const TensorExpr& batch) {
  return batch.view({1, batch.size(0) * batch.size(1), batch.size(2)},
                    {0, select(batch.size(1) == 1, batch.stride(0), batch.stride(1)), batch.stride(2)});
}

void launch_gemm(OperationSignature& op, const GemmForm& form, GemmOperands operands, const GemmRequest& request) {
  ProductLauncher(op, form, std::move(operands), request).run();
}

}  // namespace heddle::kernels
