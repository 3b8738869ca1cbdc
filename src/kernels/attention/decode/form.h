#pragma once

// Decoding: few queries, many keys. The queries of the heads that share their keys are *packed* into the rows of one
// tile. The steps of keys of all sequences lie end to end, and are cut on the device into equal *parts*, as in
// stream-K. A block takes one part for one *unit*: a head of k, and a tile of packed rows. Sequences that were cut are
// *joined* afterwards.

#include "src/kernels/attention/operands.h"

namespace heddle::kernels {

struct DecodeConfig {
  /// The packed rows of a tile: 16 or 32 on mma.sync, and 64 on wgmma.
  int rows = 16;
  /// Of one step.
  int keys = 16;
  int stages = 3;
  /// On each SM.
  int blocks = 8;
  /// With wgmma: blocks that share their keys.
  int cluster = 1;
  int lead = 0;

  bool operator==(const DecodeConfig&) const = default;
};

struct DecodeForm {
  AttentionForm attention;
  /// The heads of q for each of k.
  int group = 1;
  DecodeConfig config;
  /// Sequences are cut into so many pieces that lanes share those of a join.
  bool has_many_pieces = false;
  /// One kernel does all, in its own scratch memory.
  bool joins_itself = false;

  bool operator==(const DecodeForm&) const = default;
};

/// How many parts to cut the keys into, on the host or in a kernel. `splits` is 0, or asks for that many for each
/// sequence. Otherwise they fill the device, unless joining so many would take longer than reading them.
template <class Size>
Size count_parts(const DecodeConfig& config, const Size& sms, const Size& batch, const Size& units, const Size& splits) {
  return max(select(splits > 0, batch * splits, min(sms * config.blocks / max(units, 1), max(2 * sms, 8 * batch))), 1);
}

/// The kernels. The second is for MLA with wgmma. They take `DecodeParameters`.
Kernel record_decode(const Target& target, const DecodeForm& form);
Kernel record_latent_decode(const Target& target, const DecodeForm& form);
Kernel record_decode_join(const Target& target, const DecodeForm& form);

/// Whether decoding is the faster way for a batch that is not ragged.
SizeExpr suits_decoding(const AttentionOperands& operands);

struct DecodeRequest {
  /// A config's text, or "auto".
  std::string config = "auto";
  /// As for `count_parts`.
  SizeExpr splits = 0;
  bool may_use_temporaries = true;
};

void launch_decode(OperationSignature& op, const AttentionForm& attention, const AttentionOperands& operands,
                   const DecodeRequest& request = {});
/// Launches it for the short sequences of a ragged batch, and returns the form for the forward pass over the others.
AttentionForm decode_short_sequences(OperationSignature& op, AttentionForm attention, const AttentionOperands& operands,
                                     const DecodeRequest& request = {});

}  // namespace heddle::kernels
