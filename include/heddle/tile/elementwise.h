#pragma once

// The scalar operators and functions, on fragments. See `map` for how operands broadcast.

#include "heddle/dsl/math.h"
#include "heddle/tile/fragment.h"

namespace heddle {

Fragment operator+(const Fragment& a, const Elements& b);
Fragment operator-(const Fragment& a, const Elements& b);
Fragment operator*(const Fragment& a, const Elements& b);
Fragment operator/(const Fragment& a, const Elements& b);
Fragment operator&(const Fragment& a, const Elements& b);
Fragment operator|(const Fragment& a, const Elements& b);
Fragment operator<(const Fragment& a, const Elements& b);
Fragment operator<=(const Fragment& a, const Elements& b);
Fragment operator>(const Fragment& a, const Elements& b);
Fragment operator>=(const Fragment& a, const Elements& b);
Fragment min(const Fragment& a, const Elements& b);
Fragment max(const Fragment& a, const Elements& b);

Fragment operator+(const Operand& a, const Fragment& b);
Fragment operator-(const Operand& a, const Fragment& b);
Fragment operator*(const Operand& a, const Fragment& b);
Fragment operator/(const Operand& a, const Fragment& b);
Fragment operator&(const Operand& a, const Fragment& b);
Fragment operator|(const Operand& a, const Fragment& b);
Fragment operator<(const Operand& a, const Fragment& b);
Fragment operator<=(const Operand& a, const Fragment& b);
Fragment operator>(const Operand& a, const Fragment& b);
Fragment operator>=(const Operand& a, const Fragment& b);
Fragment min(const Operand& a, const Fragment& b);
Fragment max(const Operand& a, const Fragment& b);

Fragment select(const Fragment& condition, const Elements& a, const Elements& b);
Fragment fma(const Fragment& a, const Elements& b, const Elements& c);

namespace approx {

Fragment exp2(const Fragment& x, SourceLine at = {});
Fragment log2(const Fragment& x, SourceLine at = {});
Fragment reciprocal(const Fragment& x, SourceLine at = {});
Fragment tanh(const Fragment& x, SourceLine at = {});

}  // namespace approx
}  // namespace heddle
