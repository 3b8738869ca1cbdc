// A wgmma is checked when it is issued, and computed at the wait that retires it.

#include <cstring>

#include "runtime/support.h"
#include "src/sim/memory.h"
#include "src/sim/models/matrix.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

using Use = Wgmmas::Use;

namespace {

constexpr uint32_t kRows = 64;

Wgmmas& wgmmas_of(const Thread& thread) { return thread.block->warpgroups[thread.index / 128].wgmmas; }

bool overlap(const ir::RegisterSpan& a, const ir::RegisterSpan& b) {
  return a.array == b.array && a.first < b.first + b.count && b.first < a.first + a.count;
}

bool contains(const ir::RegisterSpan& outer, const ir::RegisterSpan& inner) {
  return outer.array == inner.array && outer.first <= inner.first &&
         inner.first + inner.count <= outer.first + outer.count;
}

void report_hazard(Engine& engine, const Thread& thread, const char* message,
                   const std::vector<std::pair<Use, const char*>>& sides, const std::string& fix) {
  Finding finding{.kind = Finding::Kind::register_hazard, .message = message, .fix = fix};
  for (const auto& [use, action] : sides)
    finding.parties.push_back(engine.party({.op = use.op, .block = thread.block->id, .thread = use.thread}, action));
  engine.report(std::move(finding));
}

std::string in_flight_fix(const Wgmmas& wgmmas, const Use& held) {
  if (held.group > wgmmas.committed)
    return "close the wgmma's group with wgmma_commit, since wgmma_wait covers only closed groups";
  const uint32_t later = wgmmas.committed - held.group;
  if (wgmmas.committed_at_wait < held.group)
    return detail::format("first call wgmma_wait({}), with the accumulator listed", later);
  return detail::format(
      "the last wait left its group pending: call wgmma_wait({}) first, with the accumulator listed; or, if the wgmmas "
      "after it are to stay in flight, put a wgmma_commit before them",
      later);
}

/// Checks a wgmma's registers against what threads and other wgmmas have done with them, and holds them.
void hold_registers(const Step& step) {
  const Thread& thread = step.thread();
  Wgmmas& wgmmas = wgmmas_of(thread);
  for (size_t run = 0; run < step.site.op->registers.size(); ++run) {
    const Use mine{step.site.op->registers[run], step.site.id, run == 0, wgmmas.committed + 1, thread.index};
    for (const Use& other : wgmmas.touched) {
      if (!overlap(other.span, mine.span) || (!other.writes && !mine.writes)) continue;
      report_hazard(
          step.engine, thread, "a wgmma takes registers that were touched since the last wgmma fence",
          {{other, other.writes ? "writes the registers" : "reads the registers"}, {mine, "issues the wgmma"}},
          "call wgmma_fence between them");
    }
    for (const Use& other : wgmmas.held) {
      const bool same_sum =
          mine.writes && other.writes && contains(mine.span, other.span) && contains(other.span, mine.span);
      if (!overlap(other.span, mine.span) || same_sum || (!other.writes && !mine.writes)) continue;
      report_hazard(step.engine, thread, "a wgmma takes registers that another, of another shape or use, still holds",
                    {{other, "issues the first wgmma"}, {mine, "issues the second"}},
                    "call wgmma_wait between them, and list the accumulator");
    }
    std::erase_if(wgmmas.held,
                  [&](const Use& other) { return other.writes == mine.writes && contains(mine.span, other.span); });
    wgmmas.held.push_back(mine);
  }
}

/// Each warp reads its own 16 rows of A, and all of B.
void check_reads(const Step& step, const SharedMatrix& matrix, bool is_a) {
  Block& block = step.block();
  const std::vector<uint32_t> pieces = matrix.pieces();
  locate_pieces(step.engine, step.thread(), pieces);
  const uint32_t group = wgmmas_of(step.thread()).committed + 1;
  const size_t parts = is_a ? 4 : 1;
  for (size_t part = 0; part < parts; ++part) {
    const std::span<Thread> readers = step.threads.subspan(part * 32, 128 / parts);
    const Stamp stamp{block.id, group, static_cast<uint16_t>(readers[0].warp()),
                      is_a ? Track::wgmma : Track::wgmma_of_four};
    touch_pieces(step.engine, readers, {.event = readers[0].event(stamp), .async_proxy = true}, block,
                 std::span(pieces).subspan(part * pieces.size() / parts, pieces.size() / parts));
  }
}

/// A thread has up to 64 columns, which are multiplied in runs of two vectors.
constexpr size_t kMostColumns = 64, kVector = 16, kRun = 2 * kVector;

/// Adds into a thread's sums, whose slot 4j + 2h + e is row h of its two and column 2j + e of its own. `a` starts at
/// its upper row, and `b` holds its columns, `kMostColumns` for each k.
[[gnu::target_clones("avx512f", "avx2", "default")]] void accumulate(float* __restrict sums, size_t columns,
                                                                     const float* a, const float* b, size_t depth) {
  using Vector [[gnu::vector_size(kVector * sizeof(float))]] = float;
  for (size_t first = 0; first < columns; first += kRun) {
    Vector upper_left{};
    Vector upper_right{};
    Vector lower_left{};
    Vector lower_right{};
    for (size_t k = 0; k < depth; ++k) {
      Vector left;
      Vector right;
      std::memcpy(&left, b + k * kMostColumns + first, sizeof left);
      std::memcpy(&right, b + k * kMostColumns + first + kVector, sizeof right);
      upper_left += a[k * kRows] * left;
      upper_right += a[k * kRows] * right;
      lower_left += a[k * kRows + 8] * left;
      lower_right += a[k * kRows + 8] * right;
    }
    std::array<float, 2 * kRun> products;
    std::memcpy(&products[0], &upper_left, sizeof(Vector));
    std::memcpy(&products[kVector], &upper_right, sizeof(Vector));
    std::memcpy(&products[kRun], &lower_left, sizeof(Vector));
    std::memcpy(&products[kRun + kVector], &lower_right, sizeof(Vector));
    for (size_t column = 0, end = std::min(kRun, columns - first); column < end; column += 2) {
      float* four = sums + 2 * (first + column);
      four[0] += products[column];
      four[1] += products[column + 1];
      four[2] += products[kRun + column];
      four[3] += products[kRun + column + 1];
    }
  }
}

struct Multiplication {
  SharedMatrix a, b;
  DType sum_type;
  bool adds = false;
  const uint8_t* shared = nullptr;
  std::array<uint8_t*, 128> sums{};
  /// Null unless A is in registers.
  std::array<const uint8_t*, 128> a_registers{};

  static size_t upper_row(size_t thread) { return thread / 32 * 16 + thread % 32 / 4; }

  /// A thread's register r holds its row r % 2, at word `lane % 4` of half r / 2 of K.
  std::vector<float> read_a_registers() const {
    const ElementReader element(a.type);
    const size_t per_word = 32 / a.type.bits();
    std::vector<float> numbers(size_t{kRows} * a.depth());
    for (size_t thread = 0; thread < 128; ++thread) {
      for (size_t slot = 0; slot < 4 * per_word; ++slot) {
        const size_t word = slot / per_word;
        const size_t k = (word / 2 * 4 + thread % 4) * per_word + slot % per_word;
        numbers[k * kRows + upper_row(thread) + word % 2 * 8] = element(a_registers[thread], slot);
      }
    }
    return numbers;
  }

  /// Sums of 32 products of 8-bit integers are exact in f32, so every type can take the same path.
  void add_to(uint8_t* registers, const std::vector<float>& products) const {
    const size_t size = sum_type.bytes();
    for (size_t slot = 0; slot < products.size(); ++slot) {
      uint64_t bits = 0;
      if (adds) std::memcpy(&bits, registers + slot * size, size);
      bits = sum_type == i32 ? bits + static_cast<uint64_t>(static_cast<int64_t>(products[slot]))
                             : encode(sum_type, decode(sum_type, bits) + products[slot]);
      std::memcpy(registers + slot * size, &bits, size);
    }
  }

  void operator()() const {
    const std::vector<float> left = a_registers[0] ? read_a_registers() : a.read(shared);
    const std::vector<float> right = b.read(shared);
    const size_t count = b.rows / 2;
    const size_t depth = b.depth();
    const bool in_place = sum_type == f32;
    std::vector<float> columns(depth * kMostColumns);
    std::vector<float> products(count);
    for (size_t quad = 0; quad < 4; ++quad) {
      for (size_t k = 0; k < depth; ++k) {
        for (size_t pair = 0; pair < count / 4; ++pair)
          std::memcpy(&columns[k * kMostColumns + 2 * pair], &right[k * b.rows + 8 * pair + 2 * quad], 8);
      }
      for (size_t thread = quad; thread < 128; thread += 4) {
        float* target = in_place ? reinterpret_cast<float*>(sums[thread]) : products.data();
        if (!adds || !in_place) std::fill_n(target, count, 0.0F);
        accumulate(target, count / 2, &left[upper_row(thread)], columns.data(), depth);
        if (!in_place) add_to(sums[thread], products);
      }
    }
  }
};

// {N, sum's type, A's, B's, A in registers, A is M-major, B is N-major}: B's descriptor, adds, A's descriptor
void multiply(Step& step) {
  const bool in_registers = step.attribute(4) != 0;
  const size_t operands = step.site.entry->operands.size();
  Multiplication work{.a = SharedMatrix::decode(in_registers ? 0 : step.operand(2), step.type_attribute(2), kRows,
                                                step.attribute(5) != 0),
                      .b = SharedMatrix::decode(step.operand(0), step.type_attribute(3), step.attribute<uint32_t>(0),
                                                step.attribute(6) != 0),
                      .sum_type = step.type_attribute(1),
                      .adds = step.operand(1) != 0,
                      .shared = step.block().shared.data()};
  for (size_t index = 0; index < 128; ++index) {
    const Thread& thread = step.threads[index];
    work.sums[index] = reinterpret_cast<uint8_t*>(thread.in[operands]);
    if (in_registers) work.a_registers[index] = reinterpret_cast<const uint8_t*>(thread.in[operands + 1]);
    if (std::equal(thread.in, thread.in + operands, step.thread().in)) continue;
    step.engine.abort({.kind = Finding::Kind::divergence,
                       .message = "the threads of a warpgroup give one wgmma different descriptors or flags",
                       .parties = {step.engine.party(step.thread().event(), "gives one set"),
                                   step.engine.party(thread.event(), "gives another")},
                       .fix = "cut the operands by the warpgroup's index, not by the warp's or the thread's"});
  }
  if (step.engine.checks) hold_registers(step);
  if (!in_registers) check_reads(step, work.a, true);
  check_reads(step, work.b, false);
  Wgmmas& wgmmas = wgmmas_of(step.thread());
  wgmmas.pending.push_back({wgmmas.committed + 1, work});
  for (Thread& thread : step.threads) thread.count(Track::wgmma_issued) = wgmmas.committed + 1;
}

void wait(Step& step) {
  Wgmmas& wgmmas = wgmmas_of(step.thread());
  wgmmas.committed_at_wait = wgmmas.committed;
  wgmmas.retired =
      static_cast<uint32_t>(std::max<int64_t>(wgmmas.retired, int64_t{wgmmas.committed} - step.attribute(0)));
  for (; !wgmmas.pending.empty() && wgmmas.pending.front().group <= wgmmas.retired; wgmmas.pending.pop_front())
    wgmmas.pending.front().complete();
  for (Thread& thread : step.threads) thread.count(Track::wgmma) = wgmmas.retired;
  // An accumulator that the wait does not list stays held: the compiler may move its uses above the wait.
  std::erase_if(wgmmas.held, [&](const Use& use) {
    const auto lists = [&](const ir::RegisterSpan& span) { return contains(span, use.span); };
    return use.group <= wgmmas.retired && (!use.writes || std::ranges::any_of(step.site.op->registers, lists));
  });
}

}  // namespace

void touch_registers(Engine& engine, Thread& thread, uint32_t op) {
  const ir::Op& access = thread.block->run->program().ops[op];
  const bool declares = access.opcode == ir::Opcode::declare;
  const Use mine{
      declares ? ir::RegisterSpan{op, 0, static_cast<uint32_t>(access.operands.size())} : access.registers[0], op,
      access.opcode != ir::Opcode::get, 0, thread.index};
  Wgmmas& wgmmas = wgmmas_of(thread);
  for (const Use& held : wgmmas.held) {
    if (!overlap(held.span, mine.span) || (!held.writes && !mine.writes)) continue;
    const bool retired = held.group <= wgmmas.retired;
    if (retired && mine.writes) continue;
    report_hazard(engine, thread,
                  retired ? "an accumulator is read after a wait that does not list it"
                          : "registers are touched while a wgmma that holds them is in flight",
                  {{held, "issues the wgmma"}, {mine, mine.writes ? "writes the registers" : "reads the registers"}},
                  retired ? "pass the accumulator to wgmma_wait" : in_flight_fix(wgmmas, held));
  }
  if (mine.writes)
    std::erase_if(wgmmas.held,
                  [&](const Use& held) { return held.group <= wgmmas.retired && contains(mine.span, held.span); });
  for (Use& earlier : wgmmas.touched) {
    ir::RegisterSpan& span = earlier.span;
    if (span.array != mine.span.array || earlier.writes != mine.writes) continue;
    if (span.first + span.count == mine.span.first) span.count += mine.span.count;
    if (contains(span, mine.span)) return;
  }
  wgmmas.touched.push_back(mine);
}

namespace {

Models wgmma_models() {
  return {
      {"wgmma", multiply},
      {"wgmma.fence", [](Step& step) { wgmmas_of(step.thread()).touched.clear(); }},
      {"wgmma.commit", [](Step& step) { ++wgmmas_of(step.thread()).committed; }},
      {"wgmma.wait", wait},
  };
}

const ModelSet kModels(wgmma_models);

}  // namespace
}  // namespace heddle::sim
