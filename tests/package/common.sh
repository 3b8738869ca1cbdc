#!/usr/bin/env bash
# Sourced by the package tests.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export HEDDLE_CACHE_DIR=$work/cache

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# check_user_project [CMAKE OPTION...]: builds a copy of user/ outside the checkout, and runs its programs.
check_user_project() {
  cp -r "$here/user" "$work/user"
  cmake -S "$work/user" -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  cmake --build "$work/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

  local said
  said=$("$work/build/square" "$work/square.heddle")
  [[ $said == $'1\n4\n9' ]] || fail "square printed: $said"
  said=$("$work/build/inspect" <"$work/square.heddle")
  [[ $said == 'square(in x: f32[n], out y: f32[n])' ]] || fail "inspect printed: $said"
  said=$(ldd "$work/build/inspect")
  [[ $said == *libheddle_runtime.so* && $said != *libheddle.so* ]] || fail "inspect loads: $said"

  # The user's files get Heddle's headers and C++20, and nothing else.
  said=$(grep '"command".*/square.cpp' "$work/build/compile_commands.json")
  ! grep -E ' -[DOWf]|llvm|cuda' <<<"${said//$work/}" || fail "Heddle's own flags reach the user's files"
}
