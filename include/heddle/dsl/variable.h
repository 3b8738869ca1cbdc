#pragma once

#include <vector>

#include "heddle/dsl/value.h"

namespace heddle {

/// A handle to consecutive variables of one type in each thread, indexed while recording. Copies of it name the same
/// variables; `Var` and `Fragment` build their value semantics on it.
class Registers {
 public:
  /// Declares a variable for each value.
  explicit Registers(const std::vector<Value>& initial, SourceLine at = {});

  DType type() const { return array_.type; }
  int size() const { return count_; }
  Value get(int index, SourceLine at = {}) const;
  /// Stores `values` from `first` on.
  void set(int first, const std::vector<Value>& values, SourceLine at = {}) const;
  /// Some of the same variables.
  Registers slice(int first, int count, SourceLine at = {}) const;

  const detail::Ref& array() const { return array_; }
  int first() const { return first_; }

 private:
  detail::Ref array_;
  int first_ = 0, count_ = 0;
};

/// A variable in each thread. Assignment records a store, so its value crosses branches and loops. A copy is a new
/// variable that starts with the present value.
class Var {
 public:
  explicit Var(const Operand& initial) : storage_({initial.value()}, initial.at()) {}
  Var(DType type, const Operand& initial) : storage_({initial.as(type)}, initial.at()) {}
  Var(const Var& other, SourceLine at = {}) : storage_({other.get(at)}, at) {}
  Var(Var&& other) noexcept = default;

  DType type() const { return storage_.type(); }
  /// The present value.
  Value get(SourceLine at = {}) const { return storage_.get(0, at); }

  Var& operator=(const Operand& value);
  Var& operator=(const Var& other);
  Var& operator+=(const Operand& value) { return *this = Operand(now(value) + value, value.at()); }
  Var& operator-=(const Operand& value) { return *this = Operand(now(value) - value, value.at()); }
  Var& operator*=(const Operand& value) { return *this = Operand(now(value) * value, value.at()); }
  Var& operator/=(const Operand& value) { return *this = Operand(now(value) / value, value.at()); }
  Var& operator&=(const Operand& value) { return *this = Operand(now(value) & value, value.at()); }
  Var& operator|=(const Operand& value) { return *this = Operand(now(value) | value, value.at()); }
  Var& operator^=(const Operand& value) { return *this = Operand(now(value) ^ value, value.at()); }

 private:
  Operand now(const Operand& beside) const { return {*this, beside.at()}; }

  Registers storage_;
};

}  // namespace heddle
