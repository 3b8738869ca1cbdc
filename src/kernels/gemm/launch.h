#pragma once

// One product within an operation's definition: from its operands to its form, its config and its launch.

#include <optional>
#include <vector>

#include "src/kernels/gemm/chooser.h"

namespace heddle::kernels {

/// Each is [batch, rows, columns], but for per-tensor scales, the vectors and the epilogue's inputs.
struct GemmOperands {
  TensorExpr a, b, c;
  std::vector<TensorExpr> scales;
  std::optional<TensorExpr> bias, column_scale;
  /// [batch, m, 1].
  std::optional<TensorExpr> row_scale;
  std::optional<TensorExpr> residual;
  /// With a residual: alpha and beta.
  std::vector<ScalarExpr> factors;
  std::vector<TensorExpr> epilogue_inputs;
  /// For a grouped product.
  std::optional<TensorExpr> sizes;
};

/// How a product is to be run.
struct GemmRequest {
  /// By default, it is chosen.
  std::optional<GemmConfig> config;
  GemmLimits limits;
  /// Whether m changes from call to call while n and k stay.
  bool m_varies = true;
};

MatrixUnit unit_for(const Target& target, DType input);

/// As [batch, rows, columns]; a matrix is repeated.
TensorExpr batched(const TensorExpr& tensor, const SizeExpr& batch);
/// Whether the matrices of a batch follow one another as the rows of one would.
SizeExpr has_even_rows(const TensorExpr& batch);
/// Such a batch as a batch of one matrix.
TensorExpr stacked(const TensorExpr& batch);

/// Inside `on_call`. It fills in the form's unit and storages, and its config unless that is given.
void launch_gemm(OperationSignature& op, const GemmForm& form, GemmOperands operands, const GemmRequest& request = {});

/// While it lives, the GEMMs that this thread records end in this epilogue. A caller's lambda can neither be compared
/// nor kept, so it is no part of the form.
class EpilogueScope {
 public:
  explicit EpilogueScope(const GemmEpilogue& epilogue);
  EpilogueScope(const EpilogueScope&) = delete;
  EpilogueScope& operator=(const EpilogueScope&) = delete;
  ~EpilogueScope();

 private:
  const GemmEpilogue* outer_;
};

/// The type and the rank of each of an epilogue's inputs.
using EpilogueSignature = std::vector<std::pair<DType, int>>;
/// The definition of gemm; with an epilogue, of the form of it that C++ alone can call.
void define_gemm(OperationSignature& op, const std::optional<EpilogueSignature>& epilogue);

/// On the host, for references. SwiGLU's gate is SiLU.
double activate(const std::string& activation, double x);
double gemm_tolerance(const Keys& keys, DType output);
/// References, tolerances and benchmark cases.
OperationOptions gemm_options();
OperationOptions gemm_backward_options();

}  // namespace heddle::kernels
