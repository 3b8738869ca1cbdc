#include "heddle/dsl/shared.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "src/dsl/placement.h"
#include "src/dsl/stages.h"

namespace heddle {

using namespace dsl;

namespace {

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
  const bool may_be_barriers = type == u64 && shape.size() < 2 && bytes < kTmaAlignment;
  const int64_t alignment = std::max(8 * swizzle, may_be_barriers ? 16 : kTmaAlignment);
  std::optional<OverlayBase> under;
  if (options.over)
    under.emplace(find_overlay_base(*options.over, name, bytes, std::max(8 * swizzle, type.bytes()), at));

  View view{.name = name,
            .space = Space::shared,
            .type = type,
            .axes = dense_axes({shape.begin(), shape.end()}, {}, at),
            .swizzle = swizzle > 16 ? swizzle : 0,
            .clips = false,
            .buffer = static_cast<int>(program.buffers.size()),
            .origin = origin_here(at)};
  if (swizzle != 0) cut_into_panels(view, shape, swizzle, at);
  if (under && !under->offset) {
    // It has no fixed place, so to the simulator it is a part of the buffer beneath it.
    view.base = under->address;
    view.buffer = options.over->buffer;
    return view;
  }

  const ir::Buffer buffer{.name = name,
                          .type = type,
                          .shape = shape,
                          .offset = under ? *under->offset : find_room(program, name, bytes, alignment, at),
                          .bytes = static_cast<int32_t>(bytes),
                          .swizzle = view.swizzle,
                          .panel = shape.empty() ? 0 : static_cast<int32_t>(view.axes.back().panel)};
  if (under || !allow_padding(view, buffer, alignment, at))
    view.base = recorder.at_entry(format("shared {}", buffer.offset), [&] { return shared_base(at) + buffer.offset; });
  program.buffers.push_back(buffer);
  program.plan.shared_bytes = std::max(program.plan.shared_bytes, buffer.offset + buffer.bytes);
  return view;
}

const View View::in_block(const Operand& rank) const {
  const CallSite site(rank.at());
  check_origin(*this, rank.at());
  if (space == Space::global) refuse(rank.at(), "{} is not in shared memory, so no block has its own", *this);
  if (const std::optional<int64_t> known = rank.constant(); known && (*known < 0 || *known >= cluster_size())) {
    refuse(rank.at(), "there is no block {} in a cluster of {}", *known, cluster_size());
  }
  View remote = *this;
  remote.space = Space::cluster;
  remote.base = with_multiple(instruction("map_to_block", {}, {base, rank})[0], known_multiple(base));
  return remote;
}

}  // namespace heddle
