#pragma once

#include "heddle/runtime/error.h"

namespace heddle::detail {

/// The driver does not take an artifact's cubin or PTX, as when it is older than the tool that made it.
class CodeRefused : public Error {
 public:
  using Error::Error;
};

}  // namespace heddle::detail
