#include <cmath>

#include "runtime/support.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

TEST_CASE("every type has a name that reads back") {
  for (int code = 0; code < DType::kCount; ++code) {
    const DType type{static_cast<DType::Code>(code)};
    CHECK(parse_dtype(to_string(type)) == type);
    CHECK(type.is_float() + type.is_integer() + (type == boolean) == 1);
  }
  CHECK(to_string(bf16) == "bf16");
  CHECK(i2.bits() == 2);
  CHECK(e2m1.bytes() == 1);
  CHECK(unsigned_type(16) == u16);
  check_refused([] { parse_dtype("float"); }, {"unknown type 'float'", "bf16, f32"});
  check_refused([] { unsigned_type(24); }, {"24 bits"});
}

TEST_CASE("floats have the bits that their formats define") {
  CHECK(encode(f16, 1) == 0x3c00);
  CHECK(encode(f16, -0.0) == 0x8000);
  CHECK(encode(f16, 0x1p-24) == 0x0001);
  CHECK(encode(f16, 65504) == 0x7bff);
  CHECK(encode(bf16, -2) == 0xc000);
  CHECK(encode(f32, 1) == 0x3f800000);
  CHECK(encode(e4m3, 448) == 0x7e);
  CHECK(encode(e4m3, 0x1p-9) == 0x01);
  CHECK(encode(e5m2, 57344) == 0x7b);
  CHECK(encode(e8m0, 1) == 127);
  check_equal(tabulate(8, [](int64_t bits) { return decode(e2m1, bits); }), {0, 0.5, 1, 1.5, 2, 3, 4, 6});
}

TEST_CASE("narrow floats round to the nearest, and ties to the even") {
  for (const DType type : {e2m1, e4m3, e5m2, f16, bf16}) {
    const uint64_t sign = uint64_t{1} << (type.bits() - 1);
    int wrong = 0;
    for (uint64_t bits = 0; bits + 1 < sign && std::isfinite(decode(type, bits + 1)); ++bits) {
      const double low = decode(type, bits);
      const double high = decode(type, bits + 1);
      const double middle = (low + high) / 2;
      wrong += !(low < high) || encode(type, low) != bits || encode(type, -low) != (sign | bits);
      wrong += encode(type, std::nextafter(middle, low)) != bits;
      wrong += encode(type, std::nextafter(middle, high)) != bits + 1;
      wrong += encode(type, middle) != bits + bits % 2;
    }
    INFO(to_string(type));
    CHECK(wrong == 0);
  }
}

TEST_CASE("16-bit floats overflow, and narrower ones saturate") {
  const auto through = [](DType type, double value) { return decode(type, encode(type, value)); };
  CHECK(through(f16, 65519) == 65504);
  CHECK(through(f16, 65520) == HUGE_VAL);
  CHECK(through(bf16, -1e39) == -HUGE_VAL);
  CHECK(through(e4m3, 1e9) == 448);
  CHECK(through(e5m2, -HUGE_VAL) == -57344);
  CHECK(through(e2m1, 100) == 6);
  for (const DType type : {e4m3, e5m2, e8m0, f16, bf16, f32, f64}) CHECK(std::isnan(through(type, NAN)));
}

TEST_CASE("integers truncate toward zero and saturate") {
  CHECK(detail::wrap(i8, encode(i8, -1.9)) == -1);
  CHECK(detail::wrap(i8, encode(i8, -1000)) == -128);
  CHECK(encode(u8, 1000) == 255);
  CHECK(encode(u32, -5) == 0);
  CHECK(encode(i32, NAN) == 0);
  CHECK(detail::wrap(i64, encode(i64, 1e30)) == INT64_MAX);
  CHECK(detail::wrap(i64, encode(i64, -1e30)) == INT64_MIN);
  CHECK(encode(u64, HUGE_VAL) == UINT64_MAX);
  CHECK(detail::wrap(i4, 0xf) == -1);
  CHECK(detail::wrap(u4, 0x1f) == 15);
}

TEST_CASE("fits knows each integer's range") {
  CHECK(detail::fits(-2, i2));
  CHECK_FALSE(detail::fits(2, i2));
  CHECK(detail::fits(INT32_MAX, i32));
  CHECK_FALSE(detail::fits(int64_t{INT32_MAX} + 1, i32));
  CHECK_FALSE(detail::fits(-1, u64));
  CHECK_FALSE(detail::fits(2, boolean));
}
