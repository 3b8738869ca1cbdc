#include "heddle/tile/copy.h"
#include "tests/support/testing.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

constexpr int kStages = 3, kTiles = 3;
constexpr std::array kSteps{0, 1, kStages - 1, kStages, kStages + 1};

/// Compiles once for all the step counts. On the simulator it assembles the kernel too.
Executable prepare(const Recording& body) {
  const Kernel recorded = kernel(body);
  if (device().is_simulated()) compile(recorded);
  return compile(recorded, device());
}

enum class Fill : uint8_t { tma, two_tma_warps, threads, warps, copies, tma_and_copies, tma_and_warps };
enum class Style : uint8_t { plain, tokens, positions, unsynced, unpublished };

/// Two warps stream tiles of a[64, 16] and b[16, 16] to a warpgroup, which multiplies them.
struct Product {
  Fill fill;
  Consumer consumer;
  Style style = Style::plain;
  std::array<int, 2> cluster{1, 1};

  Producer producer(const View& as, const View& bs) const {
    const Producer first = tma(multicast(as, ClusterAxes::y));
    switch (fill) {
      case Fill::threads: return thread_writers(64, as, bs);
      case Fill::warps: return warp_writers(2, as, bs);
      case Fill::copies: return async_copiers(2, as, bs);
      case Fill::tma_and_copies: return first + async_copiers(2, bs);
      case Fill::tma_and_warps: return first + warp_writers(2, bs);
      default: return first + tma(multicast(bs, ClusterAxes::x));
    }
  }

  void move(const Slot& slot, const View& from, const View& buffer, int operand) const {
    const bool is_mixed = fill == Fill::tma_and_copies || fill == Fill::tma_and_warps;
    if (fill == Fill::tma || (is_mixed && operand == 0)) return slot.load(from, buffer);
    if (fill == Fill::two_tma_warps) return if_(warp_in_role() == operand, [&] { slot.load(from, buffer); });
    if (fill == Fill::copies || fill == Fill::tma_and_copies) return copy_async(from, buffer[slot]);
    copy(from, buffer[slot]);
  }

  ArriveOptions before_arrive() const {
    if (style == Style::unsynced) sync_warp();
    return {.sync_warp = style != Style::unsynced};
  }

  void read(Fragment& sum, const View& a, const View& b) const {
    if (consumer.kind == Consumer::Kind::wgmma) {
      wgmma(sum, a, b.transposed());
      return wgmma_wait(0, sum);
    }
    sum = sum +
          map(coordinates(sum.layout(), 0), coordinates(sum.layout(), 1),
              [&](const Operand& i, const Operand& j) { return a.load({i, j}).to(f32) * b.load({j, i & 15}).to(f32); });
  }

  void operator()(Signature& sig) const {
    const Value k = sig.dim("k", {.multiple_of = 16});
    const View a = sig.input("a", bf16, {kTiles, 64 * cluster[0], k}, {.alignment = 16});
    const View b = sig.input("b", bf16, {kTiles, 16 * cluster[1], k}, {.alignment = 16});
    const View c = sig.output("c", f32, {kTiles, 64 * cluster[0], 16 * cluster[1]});
    heddle::cluster(cluster[0], cluster[1]);
    const View as = shared("a", bf16, {kStages, 64, 16}, swizzle(32));
    const View bs = shared("b", bf16, {kStages, 16, 16}, swizzle(32));
    const Pipeline ring("ring", {.producer = producer(as, bs),
                                 .consumer = consumer,
                                 .tma_warps = fill == Fill::two_tma_warps ? 2 : 1,
                                 .barriers = {.publish = style != Style::unpublished}});
    if (style == Style::unpublished) {
      fence_barrier_init();
      cluster_arrive(Order::relaxed);
      cluster_wait();
    }
    const Slice rows = chunk(cluster_rank(ClusterAxes::x), 64);
    const Slice columns = chunk(cluster_rank(ClusterAxes::y), 16);
    const Value steps = k / 16;
    const bool counts = style == Style::positions;
    const auto producer_at = [&](const Value& n) { return ring.producer_at(n % kStages, (n / kStages & 1) ^ 1); };

    role("fill", {.warps = fill == Fill::tma ? 1 : 2}, [&] {
      Slot kept = counts ? ring.producer_at(0) : ring.producer();
      for_(kTiles, [&](Value tile) {
        for_(steps, [&](Value step) {
          const Slot slot = counts ? producer_at(tile * steps + step) : Slot(kept);
          slot.acquire({.ready = style == Style::tokens ? Operand(slot.try_acquire()) : Operand(false)});
          move(slot, a(tile, rows, chunk(step, 16)), as, 0);
          move(slot, b(tile, columns, chunk(step, 16)), bs, 1);
          slot.commit(before_arrive());
          ++kept;
        });
      });
      if (counts) producer_at(kTiles * steps).drain();
    });
    role("drain", {.warps = 4}, [&] {
      Slot kept = ring.consumer();
      for_(kTiles, [&](Value tile) {
        Fragment sum = zeros(f32, {64, 16});
        for_(steps, [&](Value step) {
          const Value n = tile * steps + step;
          const Slot slot = counts ? ring.consumer_at(n % kStages, n / kStages & 1) : Slot(kept);
          slot.wait({.ready = style == Style::tokens ? Operand(slot.try_wait()) : Operand(false)});
          read(sum, as[slot], bs[slot]);
          ++kept;
          (counts ? ring.consumer_at(n % kStages) : kept.previous()).release(before_arrive());
        });
        store(sum, c(tile, rows, columns));
      });
    });
  }
};

void check_product(const Product& product) {
  const Executable run = prepare(product);
  const int64_t m = 64 * product.cluster[0];
  const int64_t n = 16 * product.cluster[1];
  for (const int steps : kSteps) {
    INFO("fill " << int(product.fill) << ", consumer " << int(product.consumer.kind) << ", " << steps << " steps");
    const int64_t k = 16 * steps;
    const Numbers a = random_integers(kTiles * m * k, -9, 9, 1);
    const Numbers b = random_integers(kTiles * n * k, -9, 9, 2);
    const Buffer on_a = device().upload(bf16, {kTiles, m, k}, a);
    const Buffer on_b = device().upload(bf16, {kTiles, n, k}, b);
    const Buffer c = poisoned(f32, {kTiles, m, n});
    run.launch({}, std::vector<Argument>{on_a, on_b, c});
    device().synchronize();
    check_equal(c.read(), tabulate(kTiles * m * n, [&](int64_t index) {
                  const int64_t row = index / n;
                  const int64_t column = index / (m * n) * n + index % n;
                  double sum = 0;
                  if (product.consumer.kind == Consumer::Kind::wgmma) {
                    for (int64_t at = 0; at < k; ++at) sum += a[row * k + at] * b[column * k + at];
                  } else {
                    for (int64_t at = 0; at < k; at += 16)
                      sum += a[row * k + at + column % 16] * b[column * k + at + row % 16];
                  }
                  return sum;
                }));
  }
}

/// Rows of 64 numbers in each of two blocks. `each_row` runs a body on the rows of every tile in turn.
struct Rows64 {
  View x, y;
  Value steps;

  void each_row(const std::function<void(Value)>& body) const {
    for_(kTiles, [&](Value tile) { for_(steps, [&](Value step) { body(tile * steps + step); }); });
  }
};

/// `expected(x, block, row, column)` is an element of y, where `x(block, row, column)` reads the input.
using Input = std::function<double(int64_t, int64_t, int64_t)>;
void check_rows(const std::function<void(const Rows64&)>& body,
                const std::function<double(const Input&, int64_t, int64_t, int64_t)>& expected) {
  const Executable run = prepare([&](Signature& sig) {
    const Value rows = sig.dim("rows");
    const View x = sig.input("x", f32, {2, rows, 64}, {.alignment = 16});
    const View y = sig.output("y", f32, {2, rows, 64}, {.alignment = 16});
    cluster(2);
    body({x[cluster_rank()], y[cluster_rank()], rows / kTiles});
  });
  for (const int steps : kSteps) {
    INFO(steps << " steps");
    const int64_t rows = kTiles * steps;
    const Numbers x = random_integers(2 * rows * 64, -999, 999);
    const Buffer on_x = device().upload(f32, {2, rows, 64}, x);
    const Buffer y = poisoned(f32, {2, rows, 64});
    run.launch({}, std::vector<Argument>{on_x, y});
    device().synchronize();
    const Input input = [&](int64_t block, int64_t row, int64_t column) {
      return x[(block * rows + row) * 64 + column];
    };
    check_equal(y.read(), tabulate(std::ssize(x), [&](int64_t index) {
                  return expected(input, index / 64 / rows, index / 64 % rows, index % 64);
                }));
  }
}

double same(const Input& x, int64_t block, int64_t row, int64_t column) { return x(block, row, column); }

/// A role of two warps that writes each stage out.
void drain_rows(const Rows64& rows, const Pipeline& ring, const std::function<Value(const Slot&, Value)>& element) {
  role("drain", {.warps = 2}, [&] {
    Slot slot = ring.consumer();
    rows.each_row([&](Value row) {
      slot.wait();
      rows.y.store({row, thread_in_role()}, element(slot, row));
      slot.release();
      ++slot;
    });
  });
}

void walk_cursor(Signature& sig) {
  const View out = sig.output("out", i32, {32, 4, 3});
  block(32);
  const auto show = [&](int row, const Cursor& cursor) {
    out.store_run({thread_index(), row, 0}, {cursor.index(), cursor.phase(), cursor.count()});
  };
  Cursor cursor(kStages, 0, 1);
  for_(thread_index(), [&](Value) { ++cursor; });
  Cursor snapshot = cursor;
  cursor += thread_index() / 2;
  show(0, snapshot);
  show(1, cursor);
  snapshot.reset_count();
  for_(5, [&](Value) { --snapshot; });
  show(2, snapshot);
  if_(thread_index() < 7, [&] { cursor = snapshot; });
  show(3, cursor);
}

/// Two pairs of warps each pass a number from the first to the second, on a barrier picked at run time.
void hand_over(Signature& sig) {
  const View out = sig.output("out", i32, {2, 32});
  block(128);
  const View box = shared("box", i32, {2, 32});
  const NamedBarrier pairs("pairs", 64, 2);
  const Value pair = warp_index() / 2;
  if_(
      warp_index() % 2 == 0,
      [&] {
        box.store({pair, lane_index()}, thread_index() * 3);
        pairs.arrive(pair);
      },
      [&] {
        pairs.sync(pair);
        out.store({pair, lane_index()}, box.load({pair, lane_index()}));
      });
}

View stages_of(int stages = kStages) { return shared("s", f32, {stages, 64}); }
Pipeline tma_ring(const View& buffer) { return {"p", {.producer = tma(buffer), .consumer = warp_readers(4)}}; }
Pipeline store_ring(int warps) {
  return {"p", {.producer = warp_writers(warps), .consumer = tma_stores(), .stages = 2}};
}

void check_no_pipeline(const std::function<PipelineOptions()>& options, const std::vector<std::string>& parts,
                       SourceLine at = {}) {
  check_not_recorded(
      [&](Signature&) {
        cluster(2);
        Pipeline("p", options());
      },
      parts, at);
}

}  // namespace

TEST_CASE("TMA fills a pipeline for every kind of reader") {
  check_product({Fill::tma, wgmma_readers(1), Style::tokens});
  check_product({Fill::tma, thread_readers(128)});
  check_product({Fill::two_tma_warps, warp_readers(4)});
}

TEST_CASE("a multicast pipeline releases to every source") {
  check_product({Fill::tma, warp_readers(4), Style::positions, {2, 2}});
  check_product({Fill::tma, wgmma_readers(1), Style::unpublished, {2, 1}});
}

TEST_CASE("threads fill a pipeline") {
  check_product({Fill::threads, thread_readers(128), Style::tokens});
  check_product({Fill::warps, warp_readers(4), Style::unsynced});
  check_product({Fill::warps, wgmma_readers(1)});
}

TEST_CASE("cp.async fills a pipeline") {
  check_product({Fill::copies, thread_readers(128), Style::positions});
  check_product({Fill::copies, wgmma_readers(1)});
}

TEST_CASE("TMA and threads fill a pipeline together") {
  check_product({Fill::tma_and_copies, wgmma_readers(1), Style::plain, {1, 2}});
  check_product({Fill::tma_and_warps, warp_readers(4)});
}

TEST_CASE("a pipeline crosses to another block") {
  check_rows(
      [](const Rows64& rows) {
        const View stages = stages_of();
        const Value peer = cluster_rank() ^ 1;
        const Pipeline ring("ring", {.producer = warp_writers(2, stages),
                                     .consumer = thread_readers(64),
                                     .commit_to = peer,
                                     .release_to = peer});
        role("fill", {.warps = 2}, [&] {
          Slot slot = ring.producer();
          rows.each_row([&](Value row) {
            slot.acquire();
            stages.in_block(peer)[slot].store({thread_in_role()}, rows.x.load({row, thread_in_role()}));
            slot.commit();
            ++slot;
          });
        });
        drain_rows(rows, ring, [&](const Slot& slot, Value) { return stages[slot].load({thread_in_role()}); });
      },
      [](const Input& x, int64_t block, int64_t row, int64_t column) { return x(1 - block, row, column); });
}

TEST_CASE("a stage of bulk loads takes extra bytes for one use") {
  check_rows(
      [](const Rows64& rows) {
        const View stages = stages_of();
        const View first = shared("first", f32, {64});
        const Pipeline ring("ring", {.producer = tma(stages), .consumer = warp_readers(2)});
        role("fill", {.warps = 1}, [&] {
          Slot slot = ring.producer();
          rows.each_row([&](Value row) {
            slot.acquire({.extra_bytes = select(row == 0, copy_bytes(first), 0)});
            slot.bulk_load(rows.x[row], stages);
            bulk_load(rows.x[row], first, slot.full(), {.arrive = false, .when = row == 0});
            ++slot;
          });
        });
        drain_rows(rows, ring, [&](const Slot& slot, Value) {
          return stages[slot].load({thread_in_role()}) - first.load({63 - thread_in_role()});
        });
      },
      [](const Input& x, int64_t block, int64_t row, int64_t column) {
        return x(block, row, column) - x(block, 0, 63 - column);
      });
}

TEST_CASE("a block drops the arrivals of producers that sit out") {
  // Block 1 does without the TMA warp, and copies the whole row with cp.async.
  check_rows(
      [](const Rows64& rows) {
        const View left = shared("left", f32, {kStages, 32});
        const View right = shared("right", f32, {kStages, 32});
        const Value has_tma = cluster_rank() == 0;
        const Pipeline ring("ring", {.producer = tma(left) + async_copiers(1, right),
                                     .consumer = warp_readers(2),
                                     .dropped_arrivals = select(has_tma, 0, 1)});
        role("fill", {.warps = 1}, [&] {
          Slot slot = ring.producer({.is_tma_warp = has_tma});
          rows.each_row([&](Value row) {
            slot.acquire();
            slot.load(rows.x(row, chunk(0, 32)), left);
            if_(!has_tma, [&] { copy_async(rows.x(row, chunk(0, 32)), left[slot]); });
            copy_async(rows.x(row, chunk(1, 32)), right[slot]);
            slot.commit();
            ++slot;
          });
        });
        drain_rows(rows, ring, [&](const Slot& slot, Value) {
          return select(warp_in_role() == 0, left[slot].load({lane_index()}), right[slot].load({lane_index()}));
        });
      },
      same);
}

TEST_CASE("TMA stores drain a ring") {
  for (const int warps : {1, 2}) {
    check_rows(
        [&](const Rows64& rows) {
          block(64);
          const int width = 32 * warps;
          const View stages = shared("stages", f32, {kStages, 64 / width, width});
          const Value group = warp_index() / warps;
          const Pipeline ring("ring", {.producer = warp_writers(warps, stages), .consumer = tma_stores()});
          Slot slot = ring.producer();
          rows.each_row([&](Value row) {
            slot.acquire();
            stages[slot].store({group, thread_index() % width}, rows.x.load({row, thread_index()}));
            slot.store(stages(all, group), rows.y(row, chunk(group, width)));
            slot.commit();
            ++slot;
          });
          if (warps == 1) return;
          // Once it is drained, every stage may be overwritten.
          slot.drain();
          for (int stage = 0; stage < kStages; ++stage) stages.store({stage, 0, thread_index()}, -1);
        },
        same);
  }
}

TEST_CASE("a cursor counts, wraps, jumps and goes back") {
  const Buffer out = poisoned(i32, {32, 4, 3});
  launch(kernel(walk_cursor), {out});
  check_equal(out.read(), tabulate(32 * 12, [](int64_t index) {
                const int64_t thread = index / 12;
                const int64_t row = index / 3 % 4 == 3 ? (thread < 7 ? 2 : 1) : index / 3 % 4;
                const int64_t steps = std::array{thread, thread + thread / 2, thread - 5}[row];
                const int64_t position = 3 * kStages + steps;
                return static_cast<double>(
                    std::array{position % kStages, position / kStages % 2, row == 2 ? int64_t{-5} : steps}[index % 3]);
              }));
}

TEST_CASE("named barriers are picked at run time") {
  const Buffer out = poisoned(i32, {2, 32});
  launch(kernel(hand_over), {out});
  check_equal(out.read(), tabulate(64, [](int64_t index) { return static_cast<double>(3 * (index + (index & 32))); }));
}

TEST_CASE("cursors and named barriers assemble for sm_80") {
  for (const Recording& body : {Recording(walk_cursor), Recording(hand_over)})
    CHECK(compile(record("old", parse_target("sm_80"), body)).report.registers > 0);
}

TEST_CASE("a pipeline refuses sides that cannot work") {
  using Options = PipelineOptions;
  const Consumer readers = warp_readers(4);
  check_no_pipeline([&] { return Options{warp_writers(1), readers}; }, {"'p' has 0 stages", "set `stages`"});
  check_no_pipeline([&] { return Options{tma(stages_of(2), stages_of(3)), readers}; }, {"2 stages", "f32[3, 64]"});
  check_no_pipeline([&] { return Options{tma(scratch("g", f32, {2, 4})), readers}; }, {"must be shared", "'g'"});
  check_no_pipeline([&] { return Options{tma(), readers, 2}; }, {"nothing fills pipeline 'p'"});
  check_no_pipeline([&] { return Options{tma(stages_of()), warp_readers(0)}; }, {"nothing drains pipeline 'p'"});
  check_no_pipeline([&] { return Options{tma(stages_of()), thread_readers(1 << 20)}; }, {"1048576 arrivals"});
  check_no_pipeline([&] { return Options{tma(stages_of()), tma_stores()}; }, {"warp_writers alone"});
  check_no_pipeline([&] { return Options{.producer = warp_writers(1), .consumer = tma_stores(), .commit_to = 1}; },
                    {"no barriers"});
  check_no_pipeline([&] { return Options{tma(multicast(stages_of(), ClusterAxes::x)), thread_readers(48)}; },
                    {"multicasts", "whole warps"});
  check_no_pipeline([&] { return Options{.producer = tma(stages_of()), .consumer = readers, .tma_warps = 3}; },
                    {"3 TMA warps", "256 bytes"});
  check_no_pipeline([&] { return Options{.producer = async_copiers(1), .consumer = readers, .commit_to = 1}; },
                    {"only writers can commit"});
  check_no_pipeline([&] { return Options{.producer = tma(stages_of()), .consumer = readers, .release_to = 2}; },
                    {"block 2", "cluster has 2"});
  check_no_pipeline(
      [&] { return Options{.producer = warp_writers(2, stages_of()), .consumer = readers, .dropped_arrivals = 2}; },
      {"drops 2 of its 2 arrivals", "from 0 to 1"});
  check_refused([] { (void)(warp_writers(1) + async_copiers(1)); }, {"of one kind", line()});
  check_not_recorded([](Signature&) { if_(true, [] { tma_ring(stages_of()); }); }, {"top level"});
}

TEST_CASE("a launch refuses a drop count that leaves no arrival") {
  const Kernel dropping = kernel([](Signature& sig) {
    block(32);
    Pipeline("p", {.producer = warp_writers(2),
                   .consumer = warp_readers(1),
                   .stages = 1,
                   .dropped_arrivals = sig.scalar("dropped", i32)});
  });
  launch(dropping, {1});
  check_refused([&] { launch(dropping, {2}); }, {"'p' drops 2 of its 2 arrivals"});
}

TEST_CASE("slots and barriers refuse what their side cannot do") {
  check_not_recorded([](Signature&) { tma_ring(stages_of()).consumer().commit(); }, {"commit is for the producer"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).producer().try_wait(); }, {"is for the consumer of"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).consumer_at(3); }, {"no stage 3 in a ring of 3"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).producer_at(0, 2); }, {"0 or 1, not 2"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).producer() += -1; }, {"by -1 steps"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).producer().acquire({.extra_bytes = 1 << 20}); },
                     {"1048832 bytes", "1048575"});
  check_not_recorded([](Signature&) { tma_ring(stages_of()).producer().load(stages_of()[0], stages_of()); },
                     {"not a buffer that TMA fills"});
  check_not_recorded(
      [](Signature& sig) {
        const View stages = stages_of();
        tma_ring(stages).producer().store(stages, sig.output("y", f32, {64}));
      },
      {"consumer is tma_stores()"});
  check_not_recorded(
      [](Signature&) {
        const Pipeline ring = tma_ring(stages_of());
        Slot slot = ring.producer();
        slot = ring.consumer();
      },
      {"same pipeline and side"});
  check_not_recorded([](Signature&) { store_ring(4).consumer(); }, {"no consumer's slot"});
  check_not_recorded([](Signature&) { store_ring(4).producer().try_acquire(); }, {"no barriers"});
  check_not_recorded([](Signature&) { store_ring(4).producer().acquire({.extra_bytes = 16}); }, {"no TMA producer"});
  check_not_recorded([](Signature&) { store_ring(2).producer().acquire(); }, {"64 writers", "all 128 threads"});
  check_not_recorded([](Signature&) { Cursor(0); }, {"ring of 0 stages"});
  check_not_recorded([](Signature&) { Cursor(2) = Cursor(3); }, {"over 2 stages", "one over 3"});
  check_not_recorded([](Signature&) { Barrier{shared("b", u32, {1})[0]}; }, {"one u64 of shared memory"});
  check_not_recorded([](Signature&) { if_(true, [] { announce_barriers(); }); }, {"top level"});
  check_not_recorded([](Signature&) { NamedBarrier("n", 48); }, {"48 threads", "multiple of 32"});
  check_not_recorded([](Signature&) { NamedBarrier("n", 64, 16); }, {"1 + 16 = 17"});
  check_not_recorded([](Signature&) { NamedBarrier("n", 64, 2).sync(2); }, {"no named barrier 2"});
}
