#define CATCH_CONFIG_RUNNER
#include <cstdio>
#include <cstdlib>

#include "tests/support/catch.h"

int main(int count, char** words) {
  // Kernels that wait for one another need a hardware queue each, and by default streams share eight.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  try {
    return Catch::Session().run(count, words);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
  }
}
