#pragma once

#include <optional>
#include <vector>

#include "heddle/tile/layout.h"

namespace heddle::detail {

/// The shared memory through which one call moves data between the threads of a layout. The call writes, syncs, reads
/// and syncs again, which leaves the memory free for the next. So the calls of a role share one buffer for each size of
/// group, unless the caller gives a scratch.
class Workspace {
 public:
  struct Array {
    DType type;
    int64_t count = 0;
  };

  /// `call` names it in errors: "reduction".
  Workspace(const Layout& layout, std::optional<View> scratch, const char* call, SourceLine at);

  /// The bytes that a call should keep within, if it can work in several passes.
  int64_t budget() const;
  /// Arrays of one dimension that do not overlap. Those of earlier calls are given up.
  std::vector<View> arrays(const std::vector<Array>& wanted) const;
  View array(DType type, int64_t count) const { return arrays({{type, count}})[0]; }
  /// A matrix with a swizzle. There must be no scratch.
  View swizzled(DType type, const Shape& shape, int swizzle) const;
  /// Waits for the layout's threads.
  void sync() const;

 private:
  /// This group's part of the role's buffer, which has at least so many bytes.
  View own_bytes(int64_t bytes, int64_t alignment) const;
  Value group() const;

  Layout layout_;
  std::optional<View> scratch_;
  const char* call_;
  SourceLine at_;
  int threads_, groups_;
};

/// An element as it lies in a workspace, where no two threads may share a byte; and back.
DType stored_type(DType type);
Value to_stored(const Value& value);
Value from_stored(const Value& stored, DType type);

}  // namespace heddle::detail
