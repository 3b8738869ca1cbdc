#pragma once

// Decoding: few queries, many keys. The queries of the heads that share their keys are *packed* into the rows of one
// tile. The steps of keys of all sequences lie end to end, and are cut on the device into equal *parts*, as in
// stream-K. A warp, or for wide rows a block, takes one part for one *unit*: a head of k, and a tile of packed rows.
// Sequences that were cut are *joined* afterwards.

#include "src/kernels/attention/operands.h"

namespace heddle::kernels {

struct DecodeConfig {
  /// The packed rows of a tile: 16 on mma.sync, and 64 on wgmma.
  int rows = 16;
  /// Of one step.
  int keys = 16;
  int stages = 3;
  /// The units that an SM works on at once. More bytes in flight than memory needs make it slower.
  int units = 4;
  /// With wgmma: blocks that share their keys.
  int cluster = 1;

  bool operator==(const DecodeConfig&) const = default;
};

/// On mma.sync, rows that are too wide for one warp's registers are shared among the warps of a block.
inline int warps_of_unit(const AttentionForm& form) { return form.is_latent ? 4 : (form.width() > 128 ? 2 : 1); }
/// A width that those warps share evenly.
inline int shared_width(const AttentionForm& form, int width) {
  return warps_of_unit(form) == 1 ? width : (width + 63) / 64 * 64;
}

struct DecodeForm {
  AttentionForm attention;
  DecodeConfig config;
  /// Sequences are cut into so many pieces that lanes share those of a join.
  bool has_many_pieces = false;
  /// Each part has whole sequences, so there is nothing to join.
  bool cuts_nothing = false;
  /// One kernel does all, in its own scratch memory.
  bool joins_itself = false;

  bool operator==(const DecodeForm&) const = default;
  int units_of_block() const { return warps_of_unit(attention) > 1 ? 1 : config.units; }
};

/// How many parts to cut the keys into, on the host or in a kernel. They fill the device, unless joining so many would
/// take longer than reading them; but there are at least `splits` for each sequence.
template <class Size>
Size count_parts(const DecodeConfig& config, const Size& sms, const Size& batch, const Size& units,
                 const Size& splits) {
  const Size filling = min(sms * config.units / max(units, 1), max(2 * sms, 8 * batch));
  return max(max(batch * splits, filling), 1);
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
