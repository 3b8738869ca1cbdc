#pragma once

#include "heddle/kernels/sample.h"
#include "src/kernels/rows/form.h"

namespace heddle::kernels {

struct SampleForm {
  /// Never ragged, nor bulk: which thread has which column must not depend on the row's address.
  RowForm row;
  /// Which of the temperature, top-k and top-p come as a tensor.
  bool has_temperatures = false, has_top_ks = false, has_top_ps = false;

  bool operator==(const SampleForm&) const = default;
};

Kernel record_sample(const Target& target, const SampleForm& form);

}  // namespace heddle::kernels
