#pragma once

#include "src/kernels/gemm/form.h"

namespace heddle::kernels {

struct GemmSizes {
  int64_t batch = 1, m = 0, n = 0, k = 0;
};

/// What a call rules out.
struct GemmLimits {
  bool may_split = true, may_use_temporaries = true;

  bool allow(const GemmConfig& c) const {
    return (may_split || (c.splits == 1 && c.global_splits == 1 && !c.matvec)) &&
           (may_use_temporaries || c.global_splits == 1);
  }
};

/// A cost model, for one matrix unit.
struct GemmModel {
  /// Configs that are worth a thought. Not all of them can work.
  std::vector<GemmConfig> (*candidates)(const GemmForm& form, const GemmSizes& sizes, const Target& target);
  /// What it expects of the form's own config, in cycles of an SM; infinity if that cannot work.
  double (*cycles)(const GemmForm& form, const GemmSizes& sizes, const Target& target);
};

/// For wgmma, and for mma.sync. tcgen05 has one config.
extern const GemmModel kHopperModel, kPortableModel;

/// Up to `count` configs that can work, from the one that the form's model expects to be fastest.
std::vector<GemmConfig> ranked_configs(GemmForm form, const GemmSizes& sizes, const Target& target, GemmLimits limits,
                                       size_t count);

/// Inside `on_call`: the config for c[batch, m, n] and this k. `m_varies` is `Chooser::last_varies_up_to`'s promise.
GemmConfig choose_config(OperationSignature& op, const GemmForm& form, const TensorExpr& c, const SizeExpr& k,
                         GemmLimits limits, bool m_varies);
/// The same for m rows in this many groups.
GemmConfig choose_grouped_config(OperationSignature& op, const GemmForm& form, const SizeExpr& m,
                                 const SizeExpr& groups);

}  // namespace heddle::kernels
