#define CATCH_CONFIG_RUNNER
#include <cstdio>

#include "tests/support/catch.h"

int main(int count, char** words) {
  try {
    return Catch::Session().run(count, words);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}
