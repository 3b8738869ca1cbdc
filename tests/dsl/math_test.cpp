#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <random>

#include "heddle/dsl/packed.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using Values = std::vector<Value>;
using Unary = Value (*)(const Operand&);

/// Applies `function` to the elements of `inputs` at each position, and returns a list for each of its results.
std::vector<Numbers> evaluate(DType type, const std::vector<Numbers>& inputs,
                              const std::function<Values(const Values&)>& function) {
  const auto count = std::ssize(inputs[0]);
  std::vector<Buffer> buffers;
  const Kernel recorded = kernel([&](Signature& sig) {
    block(256);
    grid(ceil_div(count, 256));
    const Value index = block_index() * 256 + thread_index();
    Values given;
    for (const Numbers& input : inputs) {
      given.push_back(sig.input("t" + std::to_string(buffers.size()), type, {count}).load({index}));
      buffers.push_back(device().upload(type, {count}, input));
    }
    for (const Value& result : function(given)) {
      sig.output("t" + std::to_string(buffers.size()), result.type(), {count}).store({index}, result);
      buffers.push_back(poisoned(result.type(), {count}));
    }
  });
  launch(recorded, {buffers.begin(), buffers.end()});
  std::vector<Numbers> results;
  for (size_t index = inputs.size(); index < buffers.size(); ++index) results.push_back(buffers[index].read());
  return results;
}

double rounded(DType type, double x) { return decode(type, encode(type, x)); }

/// The signs of zeros count.
void check_same(const Numbers& found, const std::function<double(int64_t)>& expected, SourceLine at = {}) {
  const auto telling = [](double x) { return x == 0 ? std::copysign(0x1p-1074, x) : x; };
  check_equal(tabulate(std::ssize(found), [&](int64_t i) { return telling(found[i]); }),
              tabulate(std::ssize(found), [&](int64_t i) { return telling(expected(i)); }), at);
}

const Numbers kSpecial{0,    -0.0, 1,        -1,        0.5, -0.5,     1.5,       2.5,
                       -2.5, 3,    HUGE_VAL, -HUGE_VAL, NAN, 0x1p-130, -0x1p-130, 0x1p-24};

/// Random bit patterns, the interval where most of the work is, and the places where the methods change or cancel.
Numbers hard_arguments() {
  const int count = 6000 * static_cast<int>(test_seeds(1));
  std::mt19937 random(count);
  Numbers x = kSpecial;
  for (int index = 0; index < count; ++index) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(random())));
    for (const float reach : {2.0F, 5.0F, 152.0F, 70000.0F})
      x.push_back(std::uniform_real_distribution(-reach, reach)(random));
  }
  for (const float edge : {0.625F, 1.0F, 4.0F, 0x1p16F, 88.72284F, 128.0F, -103.97208F, -150.0F, 0x1p-126F, 0x1p-149F,
                           std::numbers::sqrt2_v<float>, 0x1.f37c8ap95F, 0x1.fffff0p127F}) {
    for (int step = -1; step <= 7; ++step) x.push_back(std::bit_cast<float>(std::bit_cast<int32_t>(edge) + step));
  }
  for (int turns = 1; turns < 90000; turns += 1 + turns / 300) x.push_back(rounded(f32, turns * std::numbers::pi / 2));
  return x;
}

/// The error in units of the last place that the exact result has in f32.
double ulps(double found, double exact) {
  if (std::isnan(exact)) return std::isnan(found) ? 0 : HUGE_VAL;
  if (std::isnan(found) || std::signbit(found) != std::signbit(exact)) return HUGE_VAL;
  const auto capped = [](double x) { return std::min(std::fabs(x), 0x1p128); };
  return std::ldexp(std::fabs(capped(found) - capped(exact)), 23 - std::ilogb(std::max(capped(exact), 0x1p-126)));
}

struct Function {
  const char* name;
  Unary on_device;
  double (*on_host)(double);
  double bound;
};

Values apply_all(const std::vector<Function>& functions, const Value& x) {
  Values results;
  for (const Function& function : functions) results.push_back(function.on_device(x));
  return results;
}

double host_reciprocal(double x) { return 1 / x; }
double host_rsqrt(double x) { return 1 / std::sqrt(x); }

const std::vector<Function> kAccurate{
    {"exp", heddle::exp, std::exp, 1},        {"exp2", heddle::exp2, std::exp2, 1},
    {"log", heddle::log, std::log, 1},        {"log2", heddle::log2, std::log2, 1},
    {"sin", heddle::sin, std::sin, 2},        {"cos", heddle::cos, std::cos, 2},
    {"tanh", heddle::tanh, std::tanh, 2},     {"erf", heddle::erf, std::erf, 2},
    {"sqrt", heddle::sqrt, std::sqrt, 0.5},   {"reciprocal", heddle::reciprocal, host_reciprocal, 0.5},
    {"rsqrt", heddle::rsqrt, host_rsqrt, 1.5}};

/// a * b + c, rounded once to a 16-bit float.
double host_fma(DType type, double a, double b, double c) {
  const double nearest = a * b + c;
  // If that lost part of the smaller term, a step toward it settles what looks like a tie.
  const double lost = std::fabs(c) < std::fabs(a * b) ? c - (nearest - a * b) : a * b - (nearest - c);
  return rounded(type,
                 std::isfinite(nearest) && lost != 0 ? nearest + std::copysign(nearest * 0x1p-50, lost) : nearest);
}

double host_min(double a, double b) { return a < b || (a == b && std::signbit(a)) || std::isnan(a) ? a : b; }

}  // namespace

TEST_CASE("the accurate functions keep within their bounds") {
  const Numbers x = hard_arguments();
  const std::vector<Numbers> results = evaluate(f32, {x}, [](const Values& in) { return apply_all(kAccurate, in[0]); });
  for (size_t index = 0; index < kAccurate.size(); ++index) {
    const Function& function = kAccurate[index];
    const Numbers errors =
        tabulate(std::ssize(x), [&](int64_t i) { return ulps(results[index][i], function.on_host(x[i])); });
    const auto worst = std::ranges::max_element(errors);
    INFO(function.name << " of " << std::hexfloat << x[worst - errors.begin()] << ", among " << x.size());
    CHECK(*worst <= function.bound);
  }
}

TEST_CASE("functions of 16-bit floats are those of f32, rounded") {
  for (const DType type : {f16, bf16}) {
    const Numbers x = random_normals(200, type);
    const auto results = evaluate(type, {x}, [](const Values& in) { return Values{exp(in[0]), rsqrt(abs(in[0]))}; });
    check_same(results[0], [&](int64_t i) { return rounded(type, std::exp(x[i])); });
    check_same(results[1], [&](int64_t i) { return rounded(type, host_rsqrt(std::fabs(x[i]))); });
  }
}

TEST_CASE("the approximate functions are close") {
  const std::vector<Function> functions{
      {"exp2", approx::exp2, std::exp2, 0x1p-21},    {"exp", approx::exp, std::exp, 0x1p-20},
      {"log2", approx::log2, std::log2, 0x1p-21},    {"log", approx::log, std::log, 0x1p-20},
      {"sin", approx::sin, std::sin, 0x1p-20},       {"cos", approx::cos, std::cos, 0x1p-20},
      {"tanh", approx::tanh, std::tanh, 0x1p-10},    {"sqrt", approx::sqrt, std::sqrt, 0x1p-21},
      {"rsqrt", approx::rsqrt, host_rsqrt, 0x1p-21}, {"reciprocal", approx::reciprocal, host_reciprocal, 0x1p-21}};
  const Numbers x = tabulate(768, [](int64_t i) { return static_cast<double>(i + 1) / 256; });
  const std::vector<Numbers> results =
      evaluate(f32, {x}, [&](const Values& in) { return apply_all(functions, in[0]); });
  for (size_t index = 0; index < functions.size(); ++index) {
    INFO(functions[index].name);
    CHECK(std::ranges::all_of(x, [&](const double& each) {
      const double exact = functions[index].on_host(each);
      return std::fabs(results[index][&each - x.data()] - exact) <=
             functions[index].bound * std::max(1.0, std::fabs(exact));
    }));
  }
  const Numbers edges{1.25, -1.25, 7, 0x1p-130, 0x1p-126, 3e9, -3e9, NAN};
  check_equal(evaluate(f32, {edges}, [](const Values& in) { return Values{approx::ceil_to_i32(in[0])}; })[0],
              {2, -1, 7, 0, 1, INT32_MAX, INT32_MIN, 0});
}

TEST_CASE("rounding to whole numbers, and the extremes that ignore NaN") {
  const auto count = std::ssize(kSpecial);
  for (const DType type : {f16, bf16, f32, f64}) {
    INFO(to_string(type));
    const Numbers a = tabulate(count * count, [&](int64_t i) { return rounded(type, kSpecial[i / count]); });
    const Numbers b = tabulate(count * count, [&](int64_t i) { return rounded(type, kSpecial[i % count]); });
    const std::vector<Numbers> results = evaluate(type, {a, b}, [](const Values& in) {
      return Values{rint(in[0]), trunc(in[0]), floor(in[0]), ceil(in[0]), fmin(in[0], in[1]), fmax(in[0], in[1])};
    });
    const auto lesser = [](double x, double y) { return std::isunordered(x, y) ? std::fmin(x, y) : host_min(x, y); };
    check_same(results[0], [&](int64_t i) { return std::rint(a[i]); });
    check_same(results[1], [&](int64_t i) { return std::trunc(a[i]); });
    check_same(results[2], [&](int64_t i) { return std::floor(a[i]); });
    check_same(results[3], [&](int64_t i) { return std::ceil(a[i]); });
    check_same(results[4], [&](int64_t i) { return lesser(a[i], b[i]); });
    check_same(results[5], [&](int64_t i) { return -lesser(-a[i], -b[i]); });
  }
}

TEST_CASE("16-bit floats fuse with one rounding, alone and in pairs") {
  for (const DType type : {f16, bf16}) {
    INFO(to_string(type));
    std::vector<Numbers> x{random_normals(500, type, 1), random_normals(500, type, 2), random_normals(500, type, 3)};
    const auto add = [&](double a, double b, double c) {
      for (const auto& [list, number] : {std::pair(0, a), std::pair(1, b), std::pair(2, c)})
        x[list].push_back(rounded(type, number));
    };
    for (const double a : kSpecial) {
      for (const double b : kSpecial) add(a, b, -a);
    }
    // Products that are ties, which an addend too small for an f32 sum must break.
    for (const double sign : {-1, 1}) type == f16 ? add(3, 683, sign * 0x1p-24) : add(7, 37, sign * 0x1p-100);
    const std::vector<Numbers> results = evaluate(type, x, [&](const Values& in) {
      const Value ab = pack({in[0], in[1]});
      const Value bc = pack({in[1], in[2]});
      Values found{fma(in[0], in[1], in[2])};
      for (const Value& word :
           {pairs::fma(type, ab, bc, pack({in[2], in[0]})), pairs::add(type, ab, bc), pairs::subtract(type, ab, bc),
            pairs::multiply(type, ab, bc), pairs::min(type, ab, bc), pairs::max(type, ab, bc)}) {
        for (const Value& half : unpack(word, type)) found.push_back(half);
      }
      return found;
    });
    check_same(results[0], [&](int64_t i) { return host_fma(type, x[0][i], x[1][i], x[2][i]); });
    for (const int half : {0, 1}) {
      const Numbers& a = x[half];
      const Numbers& b = x[half + 1];
      check_same(results[1 + half], [&](int64_t i) { return host_fma(type, a[i], b[i], x[2 - 2 * half][i]); });
      check_same(results[3 + half], [&](int64_t i) { return rounded(type, a[i] + b[i]); });
      check_same(results[5 + half], [&](int64_t i) { return rounded(type, a[i] - b[i]); });
      check_same(results[7 + half], [&](int64_t i) { return rounded(type, a[i] * b[i]); });
      check_same(results[9 + half], [&](int64_t i) { return host_min(a[i], b[i]); });
      check_same(results[11 + half], [&](int64_t i) { return -host_min(-a[i], -b[i]); });
    }
  }
}

TEST_CASE("bytes are permuted by the digits of a selector") {
  const auto results = evaluate(u32, {{0x3210, 0x7654, 0x0123, 0x4040, 0x8f93, 0xffff5511}},
                                [](const Values& in) { return Values{permute_bytes(0x33229100, 0xf7665544, in[0])}; });
  check_equal(results[0], {0x33229100, 0xf7665544, 0x00912233, 0x44004400, 0x00ffff33, 0x55559191});
}

TEST_CASE("bitwise computes the function that its table stands for") {
  const Numbers a{0x12345678, 0xffff0000}, b{0x0ff00ff0, 0x00ffff00}, c{0x80000001, 0xf0f0f0f0};
  const auto results = evaluate(u32, {a, b, c}, [](const Values& in) {
    return Values{bitwise(in[0], in[1], in[2], (0xf0 & 0xcc) | 0xaa),
                  bitwise(in[0], in[1], in[2], 0xf0 ^ (0xcc & ~0xaa))};
  });
  check_equal(results[0], {0x82300671, 0xf0fff0f0});
  check_equal(results[1], {0x1dc45988, 0xfff00f00});
}

TEST_CASE("functions refuse the types that they do not take") {
  check_not_recorded([](Signature&) { exp(thread_index()); }, {"exp works on f16, bf16 and f32, not on i32", line()});
  check_not_recorded([](Signature&) { sin(constant(f64, 1)); }, {"sin", "not on f64"});
  check_not_recorded([](Signature&) { approx::exp(constant(f16, 1)); }, {"must be f32", "f16"});
  check_not_recorded([](Signature&) { floor(thread_index()); }, {"floor", "not on i32"});
  check_not_recorded([](Signature&) { fmin(constant(f32, 1), constant(f16, 1)); }, {"fmin", "f32 and f16"});
  check_not_recorded([](Signature&) { fma(constant(e4m3, 1), 1, 1); }, {"fma", "a type for storage"});
  check_not_recorded([](Signature&) { pairs::add(f32, 0, 0); }, {"takes f16 or bf16, not f32"});
}

TEST_CASE("a quotient is not taken to be even because a product that wrapped was") {
  const auto results =
      evaluate(i32, {{0x30000000}}, [](const Values& in) { return Values{in[0] * 6 / 3 % 2, in[0] * 12 / 3 % 4}; });
  check_equal(results[0], {0x20000000 / 3 % 2});
  check_equal(results[1], {0x40000000 / 3 % 4});
}
