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
  bool is_paired() const { return options.blocks == 2; }
  bool needs_relay() const { return is_paired() && is_filled_by(Producer::Kind::async_copies); }
  bool feeds_mma() const { return is_drained_by(Consumer::Kind::wgmma) || is_drained_by(Consumer::Kind::tcgen05); }
  /// Whether writers leave the proxy fence to their MMA readers: theirs could not cover writes that land later, or in
  /// another block.
  bool fences_after_wait() const {
    return is_filled_by(Producer::Kind::async_copies) || (options.commit_to && !is_paired());
  }

  std::string name;
  Origin origin;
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
  /// A bit for the rank of each source.
  Operand source_ranks = 0;
};

}  // namespace heddle::detail
