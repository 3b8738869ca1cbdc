#include "heddle/dsl/shared.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "src/dsl/recorder.h"

namespace heddle {

using namespace dsl;
using detail::round_up;

namespace {

/// The start of shared memory, and the largest alignment that any buffer needs: eight rows of the widest swizzle.
constexpr int kBaseAlignment = 1024;

/// The lowest aligned place that is free, so that small buffers fill the gaps before large ones.
int64_t first_fit(const std::vector<ir::Buffer>& buffers, int64_t bytes, int64_t alignment) {
  int64_t offset = 0;
  for (bool moved = true; moved;) {
    moved = false;
    for (const ir::Buffer& other : buffers) {
      if (other.space != Space::shared || other.offset >= offset + bytes || offset >= other.offset + other.bytes)
        continue;
      offset = round_up(other.offset + other.bytes, alignment);
      moved = true;
    }
  }
  return offset;
}

int64_t place(const ir::Program& program, const std::string& name, int64_t bytes, int64_t alignment,
              const SharedOptions& options, SourceLine at) {
  if (options.over) {
    if (options.over->space != Space::shared || options.over->buffer < 0)
      refuse(at, "'{}' cannot lie over {}: that is not a shared buffer", name, *options.over);
    const ir::Buffer& under = program.buffers[options.over->buffer];
    if (bytes > under.bytes || under.offset % alignment != 0) {
      refuse(at, "'{}' needs {} bytes aligned to {}, but '{}' beneath it has {} at offset {}", name, bytes, alignment,
             under.name, under.bytes, under.offset);
    }
    return under.offset;
  }
  const int64_t offset = first_fit(program.buffers, bytes, alignment);
  if (offset + bytes > program.target.shared_bytes) {
    std::string earlier;
    for (const ir::Buffer& other : program.buffers) {
      if (other.space == Space::shared)
        earlier += format("{} '{}' {}", earlier.empty() ? "; before it come" : ",", other.name, other.bytes);
    }
    refuse<ResourceError>(at, "with '{}', shared memory comes to {} + {} = {} bytes, and a block on {} has {}{}", name,
                          offset, bytes, offset + bytes, program.target.arch, program.target.shared_bytes, earlier);
  }
  return offset;
}

/// Cuts the last dimension into panels, each of which holds all the rows of the one before it.
void cut_into_panels(View& view, const Shape& shape, int swizzle, SourceLine at) {
  const int64_t panel = int64_t{swizzle} * 8 / view.type.bits();
  if (shape.size() < 2 || shape.back() % panel != 0) {
    refuse(at, "{} cannot take a {}-byte swizzle: it needs two dimensions, and rows that are a multiple of {} elements",
           view, swizzle, panel);
  }
  view.axes[shape.size() - 2].stride = panel;
  if (shape.back() == panel) return;
  view.axes.back().panel = panel;
  view.axes.back().panel_stride = panel * shape[shape.size() - 2];
}

}  // namespace

View shared(const std::string& name, DType type, const Shape& shape, const SharedOptions& options, SourceLine at) {
  const CallSite site(at);
  Recorder& recorder = Recorder::current(at);
  ir::Program& program = recorder.program;
  const int swizzle = options.swizzle;
  if (swizzle != 0 && swizzle != 16 && swizzle != 32 && swizzle != 64 && swizzle != 128) {
    refuse(at, "'{}' has a swizzle of {} bytes; it must be 0, 16, 32, 64 or 128", name, swizzle);
  }
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; }))
    refuse(at, "'{}' has the shape {}; every extent must be positive", name, shape);
  const int64_t bytes = detail::divide_up(element_count(shape) * type.bits(), 8);
  // TMA needs 128 bytes, and a swizzle eight of its rows.
  const int64_t alignment = std::max(8 * swizzle, type == u64 && bytes < 128 ? 16 : 128);
  const int64_t offset = place(program, name, bytes, alignment, options, at);

  View view{.name = name,
            .space = Space::shared,
            .type = type,
            .axes = dense_axes({shape.begin(), shape.end()}, {}, at),
            .swizzle = swizzle > 16 ? swizzle : 0,
            .clips = false,
            .buffer = static_cast<int>(program.buffers.size())};
  if (swizzle != 0) cut_into_panels(view, shape, swizzle, at);
  view.base = recorder.at_entry(format("shared {}", offset), [&] {
    return recorder.at_entry("shared", [&] {
      return recorder.append({.opcode = Opcode::shared_base, .type = i32}, at, kBaseAlignment);
    }) + offset;
  });
  program.buffers.push_back({.name = name,
                             .type = type,
                             .shape = shape,
                             .offset = static_cast<int32_t>(offset),
                             .bytes = static_cast<int32_t>(bytes),
                             .swizzle = view.swizzle,
                             .panel = shape.empty() ? 0 : static_cast<int32_t>(view.axes.back().panel)});
  program.plan.shared_bytes = std::max(program.plan.shared_bytes, static_cast<int32_t>(offset + bytes));
  return view;
}

int64_t shared_bytes_left(SourceLine at) {
  const ir::Program& program = Recorder::current(at).program;
  return std::max<int64_t>(0, program.target.shared_bytes - round_up(program.plan.shared_bytes, kBaseAlignment));
}

View View::in_block(const Operand& rank) const {
  const CallSite site(rank.at());
  if (space == Space::global) refuse(rank.at(), "{} is not in shared memory, so no block has its own", *this);
  if (const std::optional<int64_t> known = rank.constant(); known && (*known < 0 || *known >= cluster_size())) {
    refuse(rank.at(), "there is no block {} in a cluster of {}", *known, cluster_size());
  }
  View remote = *this;
  remote.space = Space::cluster;
  remote.base = assume_multiple(instruction("map_to_block", {}, {base, rank})[0], known_multiple(base));
  return remote;
}

}  // namespace heddle
