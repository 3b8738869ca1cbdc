#include "src/tile/collectives/folds.h"

#include <algorithm>

#include "runtime/support.h"

namespace heddle::detail {

using Values = std::vector<Value>;

std::string types_of(const Values& values) {
  return join(values, ", ", [](const Value& value) { return to_string(value.type()); });
}

JointFold as_joint(const Fold& fold, SourceLine at) {
  if (!fold) return {};
  return [fold, at](const Values& a, const Values& b) { return Values{fold({a[0], at}, {b[0], at})}; };
}

void check_fold(const JointFold& fold, SourceLine at) {
  if (!fold) fail(at, "the fold is an empty function; pass fold::sum, or a function of two values");
}

void check_folded(const Values& result, const Values& a, SourceLine at) {
  if (std::ranges::equal(result, a, {}, &Value::type, &Value::type)) return;
  fail(at, "a fold must return the types that it takes, ({}), but this one returns ({})", types_of(a),
       types_of(result));
}

}  // namespace heddle::detail
