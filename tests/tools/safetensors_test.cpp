#include "tools/heddle/files/safetensors.h"

#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;
using namespace heddle::tool;

namespace {

std::string file_of(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size() % 256);
  length[1] = static_cast<char>(header.size() / 256);
  return length + header + data;
}

std::string one_tensor(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"x":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}";
}

void check_bad(const std::string& header, size_t data_bytes, const std::vector<std::string>& parts,
               SourceLine at = {}) {
  check_refused([&] { parse_safetensors(file_of(header, std::string(data_bytes, 'a'))); }, parts, at);
}

}  // namespace

TEST_CASE("safetensors are read in any order, past metadata and padding") {
  const HostTensors tensors =
      parse_safetensors(file_of(R"({"__metadata__":{"format":"pt"},"a":{"dtype":"I8","shape":[],"data_offsets":[4,5]},)"
                                R"("b":{"dtype":"BF16","shape":[1,2],"data_offsets":[0,4]},)"
                                R"("none":{"dtype":"F32","shape":[0,3],"data_offsets":[4,4]}}   )",
                                "\x80\x3f\x40\xc0\xfe"));
  REQUIRE(tensors.size() == 3);
  CHECK(tensors.at("a")[0] == -2);
  CHECK(tensors.at("b").shape == Shape{1, 2});
  CHECK(tensors.at("b")[0] == 1);
  CHECK(tensors.at("b")[1] == -3);
  CHECK(tensors.at("none").size() == 0);
}

TEST_CASE("safetensors are written with an aligned header") {
  HostTensor x(u8, {2});
  x.set(0, 'h');
  x.set(1, 'i');
  CHECK(to_safetensors({{"x", x}}) == file_of(R"({"x":{"data_offsets":[0,2],"dtype":"U8","shape":[2]}}   )", "hi"));
  check_refused([] { to_safetensors({{"w", HostTensor(i4, {2})}}); }, {"no type for the i4 of 'w'"});

  for (const DType type : {boolean, i16, u64, e2m1, e4m3, e5m2, e8m0, f16, f64}) {
    HostTensor written(type, {3, 4});
    written.fill_random(1, 3);
    const HostTensor read = parse_safetensors(to_safetensors({{"x", written}})).at("x");
    CHECK((read.type == type && read.shape == written.shape && read.bytes == written.bytes));
  }
}

TEST_CASE("a safetensors file cut anywhere is refused") {
  const std::string whole = file_of(one_tensor(R"("F32")", "[2]", "[0,8]"), "12345678");
  CHECK(parse_safetensors(whole).size() == 1);
  for (size_t size = 0; size < whole.size(); ++size)
    check_refused([&] { parse_safetensors(whole.substr(0, size)); }, {"cut short"});
}

TEST_CASE("a malformed safetensors header is refused with the cause") {
  const std::string type = R"("F32")";
  check_refused([] { parse_safetensors(std::string(16, '\xff')); }, {"claims 18446744073709551615 bytes"});
  check_bad("", 0, {"not a JSON object"});
  check_bad("{\"x\":", 0, {"not a JSON object"});
  check_bad("[1]", 0, {"not a JSON object"});
  check_bad("{\"\xff\":1}", 0, {"not a JSON object"});
  check_bad(std::string(50000, '['), 0, {"nested too deeply"});
  check_bad(R"({"x":3})", 0, {"'x' has no \"dtype\""});
  check_bad(one_tensor("32", "[1]", "[0,4]"), 4, {"'x' has no \"dtype\""});
  check_bad(one_tensor(R"("F31")", "[1]", "[0,4]"), 4, {"unknown dtype 'F31'"});
  for (const char* shape : {"1", "[-1]", "[1.5]", "[[1]]", "[9223372036854775808]"})
    check_bad(one_tensor(type, shape, "[0,4]"), 4, {"\"shape\" as a list of whole numbers"});
  check_bad(one_tensor(type, "[4294967296,4294967296]", "[0,0]"), 0, {"too large"});
  check_bad(one_tensor(type, "[1]", "[0]"), 4, {"a start and an end"});
  check_bad(one_tensor(type, "[1]", "[4,0]"), 4, {"a start and an end"});
  check_bad(one_tensor(type, "[2]", "[0,4]"), 4, {"f32[2], which takes 8 bytes", "span 4"});
  check_bad(one_tensor(type, "[1]", "[4,8]"), 8, {"gap at byte 0"});
  check_bad(one_tensor(type, "[1]", "[0,4]"), 6, {"2 bytes follow"});
  check_bad(R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)"
            R"("b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}})",
            3, {"overlap", "byte 1"});
}
