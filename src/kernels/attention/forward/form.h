#pragma once

#include "heddle/dsl/record.h"
#include "heddle/kernels/attention.h"
#include "src/kernels/attention/operands.h"

namespace heddle::kernels {

struct ForwardForm {
  AttentionForm attention;
  AttentionConfig config;
  /// Each tile of queries has a list of the steps of keys that it sees any of.
  bool has_step_lists = false;

  bool operator==(const ForwardForm&) const = default;
  int tile_rows() const { return config.warpgroups * config.queries; }
  /// Whether only the device knows how much work each tile is.
  bool is_uneven() const { return attention.is_ragged() || attention.page_size > 0 || has_step_lists; }
};

/// The kernel for wgmma, and for any other target. They take `ForwardParameters`.
void hopper_forward(Signature& sig, const ForwardForm& form);
void portable_forward(Signature& sig, const ForwardForm& form);

/// The first entry of a list is its length, which is at least 1. Each other is twice a step's number, plus 1 if the
/// masks hide nothing in it. Returns the lists, as [batch, heads, tiles, entries], and cleared tickets.
LaunchOperands launch_step_lists(OperationSignature& op, const ForwardForm& form, const AttentionOperands& operands);

std::string config_text(const AttentionConfig& config);
/// `config` is a config's text, or "auto".
void launch_forward(OperationSignature& op, const AttentionForm& attention, const AttentionOperands& operands,
                    const std::string& config, bool may_use_temporaries);

}  // namespace heddle::kernels
