// Reads an artifact from standard input, with heddle::runtime alone.

#include <heddle/runtime.h>

#include <iostream>
#include <sstream>

int main() {
  std::ostringstream bytes;
  bytes << std::cin.rdbuf();
  const heddle::Artifact artifact = heddle::Artifact::from_bytes(bytes.str());
  std::cout << artifact.name << heddle::to_string(artifact.plan) << '\n';
}
