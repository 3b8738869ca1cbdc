#pragma once

// What the launcher checks and times the attention operations by.

#include "heddle/op.h"

namespace heddle::kernels {

/// In f64, of whichever of the four operations has these inputs.
Reference attention_reference(const Keys& keys, const HostTensors& inputs);

OperationOptions attention_options();
OperationOptions attention_backward_options();
OperationOptions paged_attention_options();
OperationOptions mla_decode_options();

}  // namespace heddle::kernels
