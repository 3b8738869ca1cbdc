// A wgmma is checked when it is issued, and computed at the wait that retires it.

#include <cstring>

#include "runtime/support.h"
#include "src/sim/matrix.h"
#include "src/sim/memory.h"
#include "src/sim/models/models.h"

namespace heddle::sim {

using Use = Warpgroup::Use;

namespace {

constexpr uint32_t kRows = 64;

Warpgroup& warpgroup_of(const Thread& thread) { return thread.block->warpgroups[thread.index / 128]; }

bool overlap(const ir::RegisterSpan& a, const ir::RegisterSpan& b) {
  return a.array == b.array && a.first < b.first + b.count && b.first < a.first + a.count;
}

bool contains(const ir::RegisterSpan& outer, const ir::RegisterSpan& inner) {
  return outer.array == inner.array && outer.first <= inner.first &&
         inner.first + inner.count <= outer.first + outer.count;
}

void report_hazard(Engine& engine, const Thread& thread, const char* message,
                   const std::vector<std::pair<Use, const char*>>& sides, const char* fix) {
  Finding finding{.kind = Finding::Kind::register_hazard, .message = message, .fix = fix};
  for (const auto& [use, action] : sides)
    finding.parties.push_back(engine.party({.op = use.op, .block = thread.block->id, .thread = use.thread}, action));
  engine.report(std::move(finding));
}

/// Checks a wgmma's registers against what threads and other wgmmas have done with them, and holds them.
void hold_registers(const Step& step) {
  const Thread& thread = step.thread();
  Warpgroup& warpgroup = warpgroup_of(thread);
  for (size_t run = 0; run < step.site.op->registers.size(); ++run) {
    const Use mine{step.site.op->registers[run], step.site.id, run == 0, warpgroup.committed + 1, thread.index};
    for (const Use& other : warpgroup.touched) {
      if (!overlap(other.span, mine.span) || (!other.writes && !mine.writes)) continue;
      report_hazard(
          step.engine, thread, "a wgmma takes registers that were touched since the last wgmma fence",
          {{other, other.writes ? "writes the registers" : "reads the registers"}, {mine, "issues the wgmma"}},
          "call wgmma_fence between them");
    }
    for (const Use& other : warpgroup.held) {
      const bool same_sum =
          mine.writes && other.writes && contains(mine.span, other.span) && contains(other.span, mine.span);
      if (!overlap(other.span, mine.span) || same_sum || (!other.writes && !mine.writes)) continue;
      report_hazard(step.engine, thread, "a wgmma takes registers that another, of another shape or use, still holds",
                    {{other, "issues the first wgmma"}, {mine, "issues the second"}},
                    "call wgmma_wait between them, and list the accumulator");
    }
    std::erase_if(warpgroup.held,
                  [&](const Use& other) { return other.writes == mine.writes && contains(mine.span, other.span); });
    warpgroup.held.push_back(mine);
  }
}

SharedMatrix decode_descriptor(uint64_t bits, DType type, uint32_t rows, bool mn_major) {
  const auto field = [&](int from) { return static_cast<uint32_t>(bits >> from & 0x3fff) << 4; };
  return {.start = field(0) - kSharedStart,
          .leading = field(16),
          .stride = field(32),
          .swizzle = std::array{0U, 128U, 64U, 32U}[bits >> 62],
          .mn_major = mn_major,
          .type = type,
          .rows = rows};
}

/// Each warp reads its own 16 rows of A, and all of B.
void check_reads(const Step& step, const SharedMatrix& matrix, bool is_a) {
  Block& block = step.block();
  uint32_t last = 0;
  matrix.for_each_piece(0, matrix.rows, [&](uint32_t offset, uint32_t, uint32_t) { last = std::max(last, offset); });
  const uint32_t base = block.rank << kRankShift | kSharedStart;
  const uint32_t first = std::min(last, matrix.start & ~127U);
  locate(step.engine, step.thread(), {Space::shared, base + first, last - first + 16, 16});
  if (!step.engine.checks) return;
  const uint32_t group = warpgroup_of(step.thread()).committed + 1;
  matrix.for_each_piece(0, matrix.rows, [&](uint32_t offset, uint32_t row, uint32_t) {
    for (size_t warp = is_a ? row / 16 : 0, end = is_a ? warp + 1 : 4; warp < end; ++warp) {
      const std::span<Thread> lanes = step.threads.subspan(warp * 32, 32);
      const Stamp stamp{block.id, group, static_cast<uint16_t>(lanes[0].warp()), Track::wgmma};
      touch(step.engine, lanes, {.deed = lanes[0].deed(stamp), .async_proxy = true}, {&block.shared[offset], &block},
            16);
    }
  });
}

/// Adds into a thread's sums, whose slot 4j + 2h + e is row h of its two and column 2j + e of its own.
/// `b` holds each pair of its columns twice, so that it lines up with the slots.
[[gnu::target_clones("avx512f", "avx2", "default")]] void accumulate(float* __restrict sums, size_t count,
                                                                     const float* upper, const float* lower,
                                                                     const float* __restrict b, size_t depth) {
  for (size_t k = 0; k < depth; ++k, b += count) {
    const std::array<float, 4> a{upper[k * kRows], upper[k * kRows], lower[k * kRows], lower[k * kRows]};
    for (size_t slot = 0; slot < count; slot += 4) {
      for (size_t part = 0; part < 4; ++part) sums[slot + part] += a[part] * b[slot + part];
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
    std::vector<float> columns(depth * count);
    std::vector<float> products(count);
    for (size_t quad = 0; quad < 4; ++quad) {
      for (size_t pair = 0; pair < columns.size() / 4; ++pair) {
        for (size_t part = 0; part < 4; ++part) columns[pair * 4 + part] = right[pair * 8 + quad * 2 + part % 2];
      }
      for (size_t thread = quad; thread < 128; thread += 4) {
        float* target = sum_type == f32 ? reinterpret_cast<float*>(sums[thread]) : products.data();
        if (!adds || sum_type != f32) std::fill_n(target, count, 0.0F);
        accumulate(target, count, &left[upper_row(thread)], &left[upper_row(thread) + 8], columns.data(), depth);
        if (sum_type != f32) add_to(sums[thread], products);
      }
    }
  }
};

// {N, sum's type, A's, B's, A in registers, A is M-major, B is N-major}: B's descriptor, adds, A's descriptor
void multiply(Step& step) {
  const bool in_registers = step.attribute(4) != 0;
  const size_t operands = step.site.entry->operands.size();
  Multiplication work{
      .a = decode_descriptor(in_registers ? 0 : step.operand(2), step.type_attribute(2), kRows, step.attribute(5) != 0),
      .b = decode_descriptor(step.operand(0), step.type_attribute(3), step.attribute<uint32_t>(0),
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
                       .parties = {step.engine.party(step.thread().deed(), "gives one set"),
                                   step.engine.party(thread.deed(), "gives another")},
                       .fix = "cut the operands by the warpgroup's index, not by the warp's or the thread's"});
  }
  if (step.engine.checks) hold_registers(step);
  if (!in_registers) check_reads(step, work.a, true);
  check_reads(step, work.b, false);
  Warpgroup& warpgroup = warpgroup_of(step.thread());
  warpgroup.pending.push_back({warpgroup.committed + 1, work});
}

void wait(Step& step) {
  Warpgroup& warpgroup = warpgroup_of(step.thread());
  warpgroup.retired =
      static_cast<uint32_t>(std::max<int64_t>(warpgroup.retired, int64_t{warpgroup.committed} - step.attribute(0)));
  for (; !warpgroup.pending.empty() && warpgroup.pending.front().group <= warpgroup.retired;
       warpgroup.pending.pop_front())
    warpgroup.pending.front().complete();
  for (Thread& thread : step.threads) thread.count(Track::wgmma) = warpgroup.retired;
  // An accumulator that the wait does not list stays held: the compiler may move its uses above the wait.
  std::erase_if(warpgroup.held, [&](const Use& use) {
    const auto lists = [&](const ir::RegisterSpan& span) { return contains(span, use.span); };
    return use.group <= warpgroup.retired && (!use.writes || std::ranges::any_of(step.site.op->registers, lists));
  });
}

}  // namespace

void touch_registers(Engine& engine, Thread& thread, uint32_t op) {
  const ir::Op& access = thread.block->run->program().ops[op];
  const bool declares = access.opcode == ir::Opcode::declare;
  const Use mine{
      declares ? ir::RegisterSpan{op, 0, static_cast<uint32_t>(access.operands.size())} : access.registers[0], op,
      access.opcode != ir::Opcode::get, 0, thread.index};
  Warpgroup& warpgroup = warpgroup_of(thread);
  for (const Use& held : warpgroup.held) {
    if (!overlap(held.span, mine.span) || (!held.writes && !mine.writes)) continue;
    const bool retired = held.group <= warpgroup.retired;
    if (retired && mine.writes) continue;
    report_hazard(engine, thread,
                  retired ? "an accumulator is read after a wait that does not list it"
                          : "registers are touched while a wgmma that holds them is in flight",
                  {{held, "issues the wgmma"}, {mine, mine.writes ? "writes the registers" : "reads the registers"}},
                  retired ? "pass the accumulator to wgmma_wait"
                          : "commit the wgmma, and call wgmma_wait for its group, with the accumulator listed");
  }
  if (mine.writes)
    std::erase_if(warpgroup.held,
                  [&](const Use& held) { return held.group <= warpgroup.retired && contains(mine.span, held.span); });
  for (Use& earlier : warpgroup.touched) {
    ir::RegisterSpan& span = earlier.span;
    if (span.array != mine.span.array || earlier.writes != mine.writes) continue;
    if (span.first + span.count == mine.span.first) span.count += mine.span.count;
    if (contains(span, mine.span)) return;
  }
  warpgroup.touched.push_back(mine);
}

namespace {

Models wgmma_models() {
  return {
      {"wgmma", multiply},
      {"wgmma.fence", [](Step& step) { warpgroup_of(step.thread()).touched.clear(); }},
      {"wgmma.commit", [](Step& step) { ++warpgroup_of(step.thread()).committed; }},
      {"wgmma.wait", wait},
  };
}

const ModelSet kModels(wgmma_models);

}  // namespace
}  // namespace heddle::sim
