#pragma once

// Calling a caller's fold, for the collectives on scalars and on fragments.

#include "heddle/tile/collectives.h"

namespace heddle::detail {

/// "f32, i32".
std::string types_of(const std::vector<Value>& values);
/// A fold of two values as one of two lists; an empty one stays empty. Errors in its own arithmetic name `at`.
JointFold as_joint(const Fold& fold, SourceLine at);
/// Refuses an empty function.
void check_fold(const JointFold& fold, SourceLine at);
/// Refuses a result of other types than `a`'s.
void check_folded(const std::vector<Value>& result, const std::vector<Value>& a, SourceLine at);

}  // namespace heddle::detail
