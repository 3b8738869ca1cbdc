#pragma once

// What a pipeline works out from the kinds of its two sides, for its slots to act on.

#include "heddle/tile/pipeline.h"

namespace heddle::detail {

struct Ring {
  /// Checks the options, and declares the barriers.
  Ring(std::string name, PipelineOptions options, SourceLine at);

  bool has_tma() const { return !options.producer.buffers.empty(); }
  bool is_filled_by(Producer::Kind kind) const { return options.producer.kind == kind; }
  bool is_drained_by(Consumer::Kind kind) const { return options.consumer.kind == kind; }
  /// Whether writers leave the proxy fence to their wgmma readers: theirs could not cover writes that land later, or
  /// in another block.
  bool fences_after_wait() const { return is_filled_by(Producer::Kind::async_copies) || options.commit_to; }

  std::string name;
  PipelineOptions options;
  int stages = 0;
  /// What each TMA warp posts for a stage.
  int64_t bytes = 0;
  /// The blocks whose loads reach this one's stages, itself included. Each consumer warp releases to them all.
  int sources = 1;
  /// A ring that TMA stores drain has none.
  std::optional<Barriers> full, empty;
  /// Whether this lane is the one that releases to the block of its own number.
  Operand releases = false;
};

}  // namespace heddle::detail
