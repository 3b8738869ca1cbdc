#include "heddle/tile/copy.h"

#include <algorithm>
#include <random>

#include "heddle/tile/gather.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// Runs a kernel that needs nothing newer than sm_80, and returns its PTX for that target, which must assemble.
std::string run_portable(const Recording& body, const std::vector<Argument>& arguments) {
  compile(kernel(body), device()).launch({}, arguments);
  device().synchronize();
  const Kernel for_ampere = record("test", parse_target("sm_80"), body);
  compile(for_ampere);
  return emit(for_ampere, Stage::ptx);
}

void land_copies() {
  commit_copies();
  wait_copies(0);
  sync_block();
}

/// Distinct rows below `rows`, and among them two that do not exist.
Numbers distinct_rows(int64_t count, int64_t rows) {
  Numbers order = tabulate(rows, [](int64_t at) { return static_cast<double>(at); });
  std::shuffle(order.begin(), order.end(), std::mt19937_64(count));
  order.resize(count);
  order[1] = -1;
  order[count - 2] = static_cast<double>(rows);
  return order;
}

}  // namespace

TEST_CASE("an element's address is the base plus each coordinate times its stride") {
  const Buffer x = poisoned(f32, {4, 5, 6});
  const Buffer y = poisoned(i64, {8});
  run_portable(
      [](Signature& sig) {
        block(8);
        const View in = sig.input("x", f32, {4, 5, 6});
        const Value t = thread_index();
        sig.output("y", i64, {8}).store({t}, in(range(1, 2), 3).address({t * 100000000, t - 9}) - in.base);
      },
      {x, y});
  check_equal(y.read(), tabulate(8, [](int64_t t) { return 4.0 * ((1 + t * 100000000) * 30 + 18 + t - 9); }));
}

TEST_CASE("thread t of P takes vectors t, t + P and so on") {
  struct Plan {
    int64_t rows, cols;
    int vector, width;
  };
  for (const Plan plan :
       {Plan{1, 512, 0, 4}, Plan{1, 128, 1, 1}, Plan{16, 16, 0, 4}, Plan{32, 6, 0, 2}, Plan{5, 20, 0, 4}}) {
    const int64_t count = plan.rows * plan.cols;
    const Buffer y = device().upload(f32, {plan.rows, plan.cols}, Numbers(count, -1));
    run_portable(
        [&](Signature& sig) {
          block(32);
          const View out = sig.output("y", f32, {plan.rows, plan.cols}, {.alignment = 16, .strides = {plan.cols, 1}});
          fill(out, thread_index().to(f32), {.vector = plan.vector});
        },
        {y});
    check_equal(y.read(), tabulate(count, [&](int64_t at) { return static_cast<double>(at / plan.width % 32); }));
  }
}

TEST_CASE("copy_layout gives each thread the elements that it copied, so it needs no sync to read them") {
  const Buffer y = poisoned(f32, {16, 32});
  const Numbers x = random_normals(512, bf16);
  const std::string ptx = run_portable(
      [](Signature& sig) {
        block(32);
        const View tile = shared("tile", bf16, {16, 32}, swizzle(64));
        copy_async(sig.input("x", bf16, {16, 32}, aligned()), tile);
        commit_copies();
        wait_copies(0);
        CHECK(copy_layout(tile) == Layout::strided({16, 32}, 8, 32));
        CHECK(copy_layout(tile.transposed()).slot_offset(1) == Shape{1, 0});
        store(load(tile, copy_layout(tile)).to(f32), sig.output("y", f32, {16, 32}, aligned()));
      },
      {device().upload(bf16, {16, 32}, x), y});
  check_equal(y.read(), x);
  check_mentions(ptx, {"cp.async.cg", "ld.shared::cta.v4", "st.global.v4"});
}

TEST_CASE("copy converts, transposes and clips, by one thread or by groups") {
  const Numbers x = random_integers(2 * 7 * 13, -100, 100);
  for (const int threads : {1, 32}) {
    const int groups = 64 / threads;
    const Buffer y = poisoned(bf16, {groups, 15, 8});
    run_portable(
        [&](Signature& sig) {
          block(64);
          const View in = sig.input("x", i32, {2, 7, sig.dim("cols")});
          const View out = sig.output("y", bf16, {groups, 15, 8}, aligned());
          const Value group = thread_index() / threads;
          copy(in(group & 1, range(0, 8), range(0, 16)), out(group, range(0, 16)).transposed(), {.threads = threads});
        },
        {device().upload(i32, {2, 7, 13}, x), y});
    check_equal(y.read(), tabulate(y.size(), [&](int64_t at) {
                  const int64_t row = at % 8;
                  const int64_t col = at / 8 % 15;
                  return row < 7 && col < 13 ? x[at / 120 % 2 * 91 + row * 13 + col] : 0;
                }));
  }
}

TEST_CASE("an asynchronous copy gives the image that TMA gives, with zeros past the edges") {
  for (const int bytes : {0, 32, 64, 128}) {
    const int vector = bytes == 32 ? 4 : (bytes == 0 ? 2 : 8);
    const Buffer x = device().upload(u16, {21, 144}, counting(21 * 144));
    const Buffer y = poisoned(u16, {16 * 128});
    const Numbers expected = [&] {
      Numbers image(y.size());
      const int64_t line = bytes == 0 ? 128 : bytes / 2;
      for (int64_t row = 0; row < 13; ++row) {
        for (int64_t col = 0; col < 123; ++col) {
          int64_t offset = 2 * ((col / line * 16 + row) * line + col % line);
          if (bytes != 0) offset ^= offset / 128 % (bytes / 16) * 16;
          image[offset / 2] = static_cast<double>((row + 8) * 144 + col + 8 + 1);
        }
      }
      return image;
    }();
    const auto body = [&](Signature& sig, bool by_tma) {
      block(128);
      const View in = sig.input("x", u16, {sig.dim("rows"), sig.dim("cols")}, aligned())(range(8, 16), range(8, 128));
      const View tile = shared("tile", u16, {16, 128}, swizzle(bytes));
      if (by_tma) {
        const Barriers landed("landed", 1, 1);
        tma_load(in, tile, landed[0]);
        landed[0].wait(0);
      } else {
        copy_async(in, tile, {.vector = vector});
        land_copies();
      }
      copy(shared("raw", u16, {16 * 128}, {.over = tile}), sig.output("y", u16, {16 * 128}, aligned()));
    };
    run_portable([&](Signature& sig) { body(sig, false); }, {x.slice(1, 0, 131), y});
    check_equal(y.read(), expected);
    y.fill_bytes(0xff);
    compile(kernel([&](Signature& sig) { body(sig, true); }), device())({}, x.slice(1, 0, 131), y);
    check_equal(y.read(), expected);
  }
}

TEST_CASE("an asynchronous copy moves packed types, along either dimension") {
  const Numbers x = random_integers(3 * 64, -8, 7);
  const Buffer y = poisoned(i8, {4, 64});
  run_portable(
      [](Signature& sig) {
        block(32);
        const View in = sig.input("x", i4, {3, sig.dim("cols")}, aligned());
        const View tile = shared("tile", i4, {4, 64});
        copy_async(in(range(0, 4), range(0, 64)).transposed(), tile.transposed());
        land_copies();
        copy(tile, sig.output("y", i8, {4, 64}, aligned()));
      },
      {device().upload(i4, {3, 64}, x).slice(1, 0, 38), y});
  check_equal(y.read(), tabulate(256, [&](int64_t at) { return at < 192 && at % 64 < 38 ? x[at] : 0; }));
}

TEST_CASE("waiting for all but n groups lands the older ones alone") {
  const auto body = [](Signature& sig, int first_read) {
    block(32);
    const View x = sig.input("x", f32, {2, 128}, aligned());
    const View y = sig.output("y", f32, {2, 128}, aligned());
    const View stages = shared("stages", f32, {2, 128});
    for (int stage = 0; stage < 2; ++stage) {
      copy_async(x[stage], stages[stage]);
      commit_copies();
    }
    for (int step = 0; step < 2; ++step) {
      wait_copies(1 - step);
      sync_block();
      copy(stages[step ^ first_read], y[step], {.vector = 1});
    }
  };
  const Buffer y = poisoned(f32, {2, 128});
  run_portable([&](Signature& sig) { body(sig, 0); }, {device().upload(f32, {2, 128}, counting(256)), y});
  check_equal(y.read(), counting(256));
  CHECK(findings([&](Signature& sig) { body(sig, 1); }).at(0).kind == Finding::Kind::race);
}

TEST_CASE("asynchronous copies can end on a barrier") {
  const Buffer y = poisoned(f32, {256});
  launch(kernel([](Signature& sig) {
           block(64);
           const View tile = shared("tile", f32, {256});
           const Barriers landed("landed", 1, 64);
           copy_async(sig.input("x", f32, {256}, aligned()), tile);
           arrive_after_copies(landed[0]);
           landed[0].wait(0);
           copy(tile, sig.output("y", f32, {256}));
         }),
         {device().upload(f32, {256}, counting(256)), y});
  check_equal(y.read(), counting(256));
}

TEST_CASE("a column mask skips vectors, and a fill with its opposite takes the rest") {
  for (const int multiple : {4, 1}) {
    const int limit = multiple == 4 ? 20 : 13;
    const Buffer y = poisoned(f32, {8, 32});
    const Buffer z = poisoned(f32, {8, 32});
    run_portable(
        [&](Signature& sig) {
          block(32);
          const View x = sig.input("x", f32, {8, 32}, aligned());
          const Mask live = columns_below(assume_multiple(sig.scalar("limit", i32), multiple));
          const View tile = shared("tile", f32, {8, 32}, swizzle(128));
          copy_async(x, tile, {.where = live});
          fill(tile, -7.0, {.where = !live});
          land_copies();
          copy(tile, sig.output("y", f32, {8, 32}, aligned()));
          const Mask odd_rows{[](const Index& index) { return (index[0] & 1) == 1; }};
          const View other = sig.output("z", f32, {8, 32}, aligned());
          copy(x, other, {.where = odd_rows});
          fill(other, 0.5, {.where = !odd_rows});
        },
        {device().upload(f32, {8, 32}, counting(256)), limit, y, z});
    check_equal(y.read(), tabulate(256, [&](int64_t at) { return at % 32 < limit ? at + 1.0 : -7; }));
    check_equal(z.read(), tabulate(256, [&](int64_t at) { return at / 32 % 2 == 1 ? at + 1.0 : 0.5; }));
  }
}

TEST_CASE("threads gather and scatter rows") {
  const Numbers index = distinct_rows(10, 20);
  const Buffer y = device().upload(f32, {20, 8}, Numbers(160, -1));
  run_portable(
      [](Signature& sig) {
        block(32);
        const View x = sig.input("x", f32, {sig.dim("rows"), 8}, aligned());
        const Rows listed = listed_in(sig.input("index", i64, {10}));
        const View tile = shared("tile", f32, {12, 8});
        copy_async(x, tile, {.from_rows = [](const Operand& row) { return row * 3; }});
        land_copies();
        copy(tile, sig.output("y", f32, {20, 8}, aligned()), {.to_rows = listed});
      },
      {device().upload(f32, {20, 8}, counting(160)), device().upload(i64, {10}, index), y});
  check_equal(y.read(), tabulate(160, [&](int64_t at) {
                const int64_t place = at / 8;
                const int64_t row = std::ranges::find(index, static_cast<double>(place)) - index.begin();
                return row == 10 ? -1 : (row * 3 < 20 ? static_cast<double>(row * 24 + at % 8 + 1) : 0);
              }));
}

TEST_CASE("TMA gathers and scatters rows under every swizzle, within a window of the tensor") {
  struct Form {
    int swizzle, cols, threads;
    Issuer issuer = Issuer::elected;
  };
  for (const Form form :
       {Form{128, 64, 128}, Form{0, 32, 64}, Form{64, 32, 128}, Form{32, 8, 32}, Form{128, 32, 32, Issuer::caller}}) {
    INFO("swizzle " << form.swizzle << ", " << form.cols << " columns");
    constexpr int64_t kCount = 24, kWindow = 30, kRows = 40, kCols = 60;
    const Numbers index = distinct_rows(kCount, kWindow);
    const Buffer y = poisoned(f32, {kCount, form.cols});
    const Buffer z = device().upload(f32, {kRows, kCols}, Numbers(kRows * kCols, -1));
    launch(
        kernel([&](Signature& sig) {
          block(form.threads);
          const Index extents{sig.dim("rows"), sig.dim("cols")};
          const View x = sig.input("x", f32, extents)(range(3, kWindow), range(4, form.cols));
          const Rows rows = listed_in(sig.input("index", i32, {kCount}));
          const View shown = sig.output("y", f32, {kCount, form.cols});
          const View back = sig.output("z", f32, extents)(range(3, kWindow), range(4, form.cols));
          const View tile = shared("tile", f32, {kCount, form.cols}, swizzle(form.swizzle));
          const Barriers landed("landed", 1, 1);
          const TmaOptions options{.issuer = form.issuer,
                                   .when = form.issuer == Issuer::caller ? Operand(thread_index() == 5) : true};
          tma_gather(x, rows, tile, landed[0], options);
          landed[0].wait(0);
          tma_store(tile, shown);
          tma_scatter(tile, back, rows, options);
          wait_stores(0);
        }),
        {device().upload(f32, {kRows, kCols}, counting(kRows * kCols)), device().upload(i32, {kCount}, index), y, z});
    check_equal(y.read(), tabulate(y.size(), [&](int64_t at) {
                  const auto row = static_cast<int64_t>(index[at / form.cols]);
                  const int64_t col = 4 + at % form.cols;
                  return row >= 0 && row < kWindow && col < kCols ? static_cast<double>((row + 3) * kCols + col + 1)
                                                                  : 0;
                }));
    check_equal(z.read(), tabulate(z.size(), [&](int64_t at) {
                  const int64_t row = at / kCols - 3;
                  const bool listed =
                      row >= 0 && row < kWindow && std::ranges::count(index, static_cast<double>(row)) > 0;
                  return listed && at % kCols >= 4 && at % kCols < 4 + form.cols ? at + 1.0 : -1;
                }));
  }
}

TEST_CASE("a reducing scatter adds rows that are listed more than once") {
  const Numbers index = random_integers(16, 0, 3);
  const Buffer y = device().upload(f32, {4, 32}, Numbers(128));
  launch(kernel([](Signature& sig) {
           block(256);
           const View x = sig.input("x", f32, {16, 32}, aligned());
           const View listed = sig.input("index", u8, {16});
           const View tile = shared("tile", f32, {16, 32});
           copy(x, tile);
           fence_async_proxy();
           sync_block();
           const Slice half = chunk(warp_index() / 4, 8);
           tma_scatter(tile(half), sig.in_out("y", f32, {4, 32}), listed_in(listed(half)), {.combine = Combine::add});
           wait_stores(0);
         }),
         {device().upload(f32, {16, 32}, counting(512)), device().upload(u8, {16}, index), y});
  Numbers sums(128);
  for (int64_t at = 0; at < 512; ++at) sums[static_cast<int64_t>(index[at / 32]) * 32 + at % 32] += at + 1.0;
  check_equal(y.read(), sums);
}

TEST_CASE("copies by threads, gathers and scatters refuse what they cannot do") {
  const auto refused = [](const std::function<void(const View&, const View&, const Barrier&)>& body,
                          const std::vector<std::string>& parts, SourceLine at = {}) {
    check_not_recorded(
        [&](Signature& sig) {
          const Barriers landed("landed", 1, 1);
          body(sig.in_out("x", bf16, {8, 32}, aligned()), shared("tile", bf16, {8, 32}), landed[0]);
        },
        parts, at);
  };
  const Rows same = [](const Operand& row) { return row.value(); };
  refused([](auto& x, auto& tile, auto&) { copy(x(range(0, 4)), tile); }, {"one fixed shape", "[4, 32]", "[8, 32]"});
  refused([](auto& x, auto& tile, auto&) { copy(x, tile, {.vector = 16}); }, {"vector of 16", "from 1 to 8"});
  refused([](auto& x, auto& tile, auto&) { copy(x, tile, {.threads = 48}); }, {"48 threads", "128"});
  refused([](auto& x, auto& tile, auto&) { copy(x, tile, {.vector = 8, .where = columns_below(12)}); },
          {"vectors of 8", "mask", "only 4"});
  refused([](auto& x, auto& tile, auto&) { copy_async(tile, x); }, {"from global memory to this block's shared"});
  refused([](auto& x, auto&, auto&) { copy_async(x, shared("wide", f32, {8, 32})); }, {"neither converts"});
  refused([](auto& x, auto& tile, auto&) { copy_async(x, tile, {.vector = 1}); }, {"4, 8 or 16 bytes"});
  refused([](auto& x, auto& tile, auto&) { copy_async(x(all, range(2, 32)), tile, {.vector = 8}); },
          {"8 elements", "2 are known", "alignment"});
  refused([](auto&, auto&, auto&) { wait_copies(-1); }, {"-1 groups"});
  refused([](auto&, auto& tile, auto&) { fill(tile, thread_index()); }, {"the value of a fill", "bf16"});
  refused([](auto& x, auto&, auto&) { listed_in(x[0]); }, {"one dimension of integers", "bf16[32]"});
  refused([&](auto& x, auto& tile, auto&) { copy(x, tile, {.from_rows = same, .to_rows = same}); }, {"not both"});
  refused([&](auto& x, auto& tile, auto& b) { tma_gather(x[0], same, tile[0], b); }, {"two dimensions"});
  refused([&](auto& x, auto& tile, auto& b) { tma_gather(x(all, range(0, 16)), same, tile, b); }, {"shape"});
  refused([&](auto& x, auto& tile, auto& b) { tma_gather(x, same, tile, b, {.multicast = ClusterAxes::x}); },
          {"cannot be multicast"});
  refused([&](auto& x, auto& tile, auto& b) { tma_gather(x, same, tile, b, {.arrive = false}); },
          {"128 bytes", "copy_async"});
  refused([&](auto& x, auto& tile, auto&) { tma_scatter(tile, x, same, {.combine = Combine::add}); },
          {"reducing scatter", "128 bytes"});
}
