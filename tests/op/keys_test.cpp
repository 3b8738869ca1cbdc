#include "heddle/kernels.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

Keys one(const std::string& value) { return {{{"key", value}}}; }

}  // namespace

TEST_CASE("keys take the usual spellings of numbers, flags and types") {
  for (const char* text : {"4096", "4_096", "4,096", "4'096", "+4096", " 4096\r", "4096.0", "4.096e3"})
    CHECK(one(text).count("key") == 4096);
  for (const char* text : {"4.000", "4,96", "0,096", "4k", "_4", "4_", "-1", "1.5", ""})
    check_refused([&] { one(text).count("key"); }, {std::string("key=") + text, "whole number"});
  CHECK(one("1E-5").real("key") == 1e-5);
  check_refused([] { one("1,500").real("key"); }, {"key=1,500", "0.5"});
  for (const char* text : {"1", "true", "True", "YES", "on"}) CHECK(one(text).flag("key"));
  for (const char* text : {"0", "false", "FALSE", "no", "off"}) CHECK_FALSE(one(text).flag("key"));
  check_refused([] { one("2").flag("key"); }, {"key=2"});
  for (const char* text : {"bf16", "BF16", "bfloat16", "torch.bfloat16"}) CHECK(one(text).type("key") == bf16);
  for (const char* text : {"fp16", "half", "Float16"}) CHECK(one(text).type("key") == f16);
  for (const char* text : {"E4M3", "fp8_e4m3", "float8_e4m3fn", "F8_E4M3"}) CHECK(one(text).type("key") == e4m3);
  check_refused([] { one("fp8").type("key"); }, {"'fp8'", "e4m3, e5m2"});
  CHECK(one("1..8_192").range("key") == SizeRange{1, 8192});
  for (const char* text : {"8..1", "1..", "1...8", "-1..8"})
    check_refused([&] { one(text).range("key"); }, {text, "LOW..HIGH"});
}

TEST_CASE("a config may have spaces and any letter case") {
  const GemmConfig clean = parse_gemm_config("128x64,cluster=2x1,ping_pong");
  for (const char* text :
       {"128x64, cluster=2x1, ping_pong", " 128 X 64 Cluster = 2 x 1 ping-pong ", "128x64,cluster=2x1,PingPong,"})
    CHECK(parse_gemm_config(text) == clean);
  CHECK(parse_keys({"config=128x64,", "cluster=2x1", "m=1"}).text("config") == "128x64,cluster=2x1");
  check_refused([] { parse_gemm_config("12 8x64"); }, {"'12'"});
}

TEST_CASE("an operation reads its keys in any spelling, and holds them against its inputs") {
  const Operation& attention = operation_named("attention");
  const Keys clean = attention.resolve(parse_keys({"seq=1024", "causal=1", "dtype=f16"}));
  CHECK(attention.resolve(parse_keys({"SEQ=1_024", "Causal=true", "dtype=Float16", "scale=AUTO"})).values ==
        clean.values);
  check_refused([&] { attention.resolve(parse_keys({"seq=1", "SEQ=2"})); }, {"'seq' is given twice"});

  const Operation& gemm = operation_named("gemm");
  const Tensor matrix(nullptr, bf16, {8, 8});
  const Tensors inputs{{"a", matrix}, {"b", matrix}, {"bias", Tensor(nullptr, f32, {8})}};
  CHECK_NOTHROW(gemm.resolve(parse_keys({"dtype=BFloat16", "bias=fp32", "activation=GELU"}), inputs));
  check_refused([&] { gemm.resolve(parse_keys({"dtype=f16"}), inputs); }, {"dtype=f16 was given", "dtype=bf16"});
  check_refused([&] { gemm.resolve(parse_keys({"activation=elu"})); }, {"activation=elu", "none, gelu, swiglu"});
}
