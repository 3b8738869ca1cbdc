#include "src/dsl/placement.h"

#include <algorithm>

#include "heddle/dsl/launch.h"
#include "heddle/dsl/shared.h"
#include "src/dsl/stages.h"

namespace heddle {

using namespace dsl;
using detail::round_up;

namespace {

/// The start of shared memory, and the largest alignment that any buffer needs: eight rows of the widest swizzle.
constexpr int kBaseAlignment = 1024;

/// The bytes of a window that follow its first element with no gap.
int64_t leading_bytes(const View& window, const ir::Buffer& buffer, SourceLine at) {
  const Shape shape = window.shape(at);
  if (element_count(shape) == 0) return 0;
  if (window.type == buffer.type && element_count(shape) == element_count(buffer.shape)) return buffer.bytes;
  // Each as a stride and a count. A dimension in panels makes two.
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (int dim = 0; dim < window.rank(); ++dim) {
    const Axis& axis = window.axis(dim);
    const int64_t stride = axis.stride.constant().value_or(0);
    if (axis.panel == 0) {
      runs.emplace_back(stride, shape[dim]);
    } else if (known_multiple(axis.start) % axis.panel == 0) {
      runs.emplace_back(stride, std::min(shape[dim], axis.panel));
      if (shape[dim] > axis.panel) runs.emplace_back(axis.panel_stride, shape[dim] / axis.panel);
    }
  }
  std::ranges::sort(runs);
  int64_t elements = 1;
  for (const auto& [stride, count] : runs) {
    if (stride == elements) elements *= count;
  }
  // A swizzle scatters any part of a line.
  const int64_t bytes = elements * window.type.bits() / 8;
  return window.swizzle == 0 ? bytes : bytes / window.swizzle * window.swizzle;
}

}  // namespace

int32_t dsl::find_room(const ir::Program& program, const std::string& name, int64_t bytes, int64_t alignment,
                       SourceLine at, const ir::Buffer* moving) {
  const auto is_in_place = [&](const ir::Buffer& other) { return other.space == Space::shared && &other != moving; };
  int64_t offset = 0;
  for (bool moved = true; moved;) {
    moved = false;
    for (const ir::Buffer& other : program.buffers) {
      if (!is_in_place(other) || other.offset >= offset + bytes || offset >= other.offset + other.bytes) continue;
      offset = round_up(other.offset + other.bytes, alignment);
      moved = true;
    }
  }
  if (offset + bytes <= program.target.shared_bytes) return static_cast<int32_t>(offset);
  std::string earlier;
  for (const ir::Buffer& other : program.buffers) {
    if (is_in_place(other))
      earlier += format("{} '{}' {}", earlier.empty() ? "; before it come" : ",", other.name, other.bytes);
  }
  refuse<ResourceError>(at, "with '{}', shared memory comes to {} + {} = {} bytes, and a block on {} has {}{}", name,
                        offset, bytes, offset + bytes, program.target.arch, program.target.shared_bytes, earlier);
}

Value dsl::shared_base(SourceLine at) {
  Recorder& recorder = Recorder::current(at);
  return recorder.at_entry(
      "shared", [&] { return recorder.append({.opcode = Opcode::shared_base, .type = i32}, at, kBaseAlignment); });
}

int64_t shared_bytes_left(SourceLine at) {
  const ir::Program& program = Recorder::current(at).program;
  return std::max<int64_t>(0, program.target.shared_bytes - round_up(program.plan.shared_bytes, kBaseAlignment));
}

OverlayBase dsl::find_overlay_base(const View& window, const std::string& name, int64_t bytes, int64_t alignment,
                                   SourceLine at) {
  check_origin(window, at);
  const Recorder& recorder = Recorder::current(at);
  const std::vector<ir::Buffer>& buffers = recorder.program.buffers;
  if (window.space != Space::shared || window.buffer < 0 || window.buffer >= std::ssize(buffers))
    refuse(at, "'{}' cannot lie over {}: that is not a shared buffer", name, window);
  settle_stages(window, StageLayout::dense, at);
  const int64_t room = leading_bytes(window, buffers[window.buffer], at);
  if (bytes > room) {
    refuse(at, "'{}' needs {} bytes, but {} beneath it has {} before its first gap or its end; give it a larger window",
           name, bytes, window, room);
  }
  View unswizzled = window;
  unswizzled.swizzle = 0;
  const Value address = unswizzled.address(Index(window.rank(), 0));
  const auto splits_byte = [&](const Axis& axis) {
    return known_multiple(axis.start) * known_multiple(axis.stride) * window.type.bits() % 8 != 0;
  };
  if (known_multiple(address) % alignment != 0 || std::ranges::any_of(window.axes, splits_byte)) {
    refuse(at, "'{}' must be aligned to {} bytes, but {} beneath it is not known to be; move the window's start", name,
           alignment, window);
  }
  const auto [varying, offset] = split_constant(address);
  if (recorder.op(*varying).opcode != Opcode::shared_base) return {address};
  return {address, static_cast<int32_t>(offset)};
}

}  // namespace heddle
