#pragma once

// The keys that the definitions of the GEMMs share.

#include "src/kernels/gemm/form.h"

namespace heddle::kernels {

/// As the key "activation" has it.
const std::string& name_of(Activation activation);
Activation declare_activation(OperationSignature& op);
/// The key "config".
std::optional<GemmConfig> declare_config(OperationSignature& op);
/// The key "out_dtype".
DType declare_output_type(OperationSignature& op, DType usual, const std::string& help);
/// Refuses types and options that do not go together. `name` is the operation's.
void check_form(const std::string& name, const GemmForm& form, const Target& target, bool has_config);

}  // namespace heddle::kernels
