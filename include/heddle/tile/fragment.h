#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "heddle/dsl/variable.h"
#include "heddle/tile/layout.h"

namespace heddle {

/// An array in the registers of a group of threads, all of which make every call on it. It is a variable:
/// assignment records stores, so it crosses branches and loops, and a copy is a snapshot.
class Fragment {
 public:
  /// From this thread's value for each slot.
  Fragment(Layout layout, const std::vector<Value>& values, SourceLine at = {});
  Fragment(const Fragment& other, SourceLine at = {}) : Fragment(other.layout_, other.values(at), at) {}
  Fragment(Fragment&& other) noexcept = default;
  /// The layouts and types must match.
  Fragment& operator=(const Fragment& other);

  DType type() const { return type_; }
  const Layout& layout() const { return layout_; }
  const Shape& shape() const { return layout_.shape(); }
  /// This thread's value for each slot, as they are now.
  std::vector<Value> values(SourceLine at = {}) const;
  /// The variables beneath it. Elements narrower than 32 bits are packed into u32.
  const Registers& registers() const { return registers_; }

  /// Each element converted, or reinterpreted, as a `Value` would be.
  Fragment to(DType type, SourceLine at = {}) const;
  Fragment bitcast(DType type, SourceLine at = {}) const;
  /// A copy of fixed ranges of the leading dimensions. No data moves between threads, so they must be whole slots.
  Fragment operator()(const Slice& a, const Slice& b = {}, SourceLine at = {}) const;

 private:
  Layout layout_;
  DType type_;
  Registers registers_;
};

/// "f32 accumulator[64, 128]".
std::string to_string(const Fragment& fragment);

/// Every element equal to `value`.
Fragment full(const Layout& layout, const Operand& value);
/// Zeros in the accumulator layout.
Fragment zeros(DType type, const Shape& shape, SourceLine at = {});
/// Each element's own coordinate along `dim`, as i32.
Fragment coordinates(const Layout& layout, int dim, SourceLine at = {});

/// An operand of an elementwise function: a fragment or a scalar, with the line that passed it.
class Elements {
 public:
  Elements(const Fragment& fragment, SourceLine at = {}) : source_(&fragment), at_(at) {}
  template <class T>
    requires std::convertible_to<const T&, Operand>
  Elements(const T& scalar, SourceLine at = {}) : source_(Operand(scalar, at)), at_(at) {}
  Elements(const Operand& scalar) : source_(scalar), at_(scalar.at()) {}

  /// Null for a scalar.
  const Fragment* fragment() const;
  /// Its value for each slot of `layout`. A scalar spreads over anything, and a fragment over the dimensions that were
  /// reduced away from `layout` to give its own.
  std::vector<Operand> spread_over(const Layout& layout) const;
  SourceLine at() const { return at_; }

 private:
  std::variant<const Fragment*, Operand> source_;
  SourceLine at_;
};

/// Applies a function of scalars to each element. The operand of the most dimensions gives the layout.
Fragment map(const Elements& a, const std::function<Value(const Operand&)>& function);
Fragment map(const Elements& a, const Elements& b,
             const std::function<Value(const Operand&, const Operand&)>& function);
Fragment map(const Elements& a, const Elements& b, const Elements& c,
             const std::function<Value(const Operand&, const Operand&, const Operand&)>& function);
/// `source` spread over `layout`, as elementwise functions spread their operands.
Fragment broadcast(const Elements& source, const Layout& layout);

/// Folds dimension `dim` with an associative and commutative function: over each thread's slots, then over lanes.
Fragment reduce(const Fragment& fragment, int dim, const std::function<Value(const Operand&, const Operand&)>& function,
                SourceLine at = {});

/// Reads a view of the layout's shape, with ldmatrix or the widest accesses that fit.
Fragment load(const View& from, const Layout& layout, const AccessOptions& options = {}, SourceLine at = {});
/// Writes a view of the fragment's shape, with stmatrix or the widest accesses that fit. Of the threads that hold
/// copies of an element, one writes it.
void store(const Fragment& from, const View& to, const AccessOptions& options = {}, SourceLine at = {});

}  // namespace heddle
