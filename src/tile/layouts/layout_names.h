#pragma once

// Recognising the built-in layouts.

#include <optional>
#include <string>

#include "heddle/tile/layout.h"

namespace heddle::detail {

/// "4 x 2 along 1, 8 copies".
std::string show(const std::vector<Layout::Digit>& digits);

/// The layout of a matrix unit that differs from this one in the order of its slots at most.
std::optional<Layout> matrix_layout_like(const Layout& layout);

/// The end of an error about a fragment in `given`, where `wanted` is needed: "; convert it with convert_layout(x,
/// Layout::row(64))". Empty if their shapes differ, or nothing else does.
std::string conversion_advice(const Layout& given, const Layout& wanted);

}  // namespace heddle::detail
