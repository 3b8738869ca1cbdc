#pragma once

// The two ways in which a fragment changes its layout.

#include <bit>
#include <map>
#include <optional>

#include "src/tile/layouts/digits.h"

namespace heddle::detail {

/// The values for the slots of `to`, by renaming, selects and shuffles. Nothing if data must cross warps, or if shared
/// memory would be cheaper.
std::optional<Values> convert_in_registers(const Fragment& from, const Layout& to);
/// The same through shared memory, which serves any two layouts.
Values convert_through_memory(const Fragment& from, const Layout& to, const ExchangeOptions& options, SourceLine at);

/// A function of an integer in which each bit of the argument flips some bits of the result.
class XorMap {
 public:
  void add(int bit, int flipped) {
    for (auto rest = static_cast<unsigned>(flipped); rest != 0; rest &= rest - 1)
      masks_[std::countr_zero(rest) - bit] |= 1 << bit;
  }

  /// `Number` is a C++ integer, or an `Operand` to record it.
  template <class Number>
  Number operator()(const Number& argument) const {
    Number result = 0;
    for (const auto& [shift, mask] : masks_)
      result = result ^ (shift < 0 ? (argument & mask) >> -shift : (argument & mask) << shift);
    return result;
  }

 private:
  /// The bits that move by each distance.
  std::map<int, int> masks_;
};

}  // namespace heddle::detail
