// The scheduler: each GPU thread is a fiber, which runs until it has to wait.

#include "src/sim/engine.h"

#include <boost/context/detail/fcontext.hpp>
#include <cstdio>

#include "runtime/support.h"
#include "src/sim/banks.h"
#include "src/sim/host_memory.h"

namespace heddle::sim {

// Boost's fiber class unwinds a fiber that is dropped, which generated code does not allow. Ours hold nothing that
// needs destroying while they are suspended, so the switch beneath that class is all that they need.
namespace context = boost::context::detail;

namespace {

// It is a hang when nothing has run for this long but loops that go round in circles.
constexpr uint64_t kCirclingRounds = 8, kCirclingWork = 1 << 16;
// Any other loop is taken to be endless when nothing else can run, and it has changed nothing for this long. A pass
// that polls, or that moves away from the loop's bound, costs kPollWork; any other costs 1.
constexpr uint64_t kIdleRounds = 200, kIdleWork = uint64_t{1} << 26, kPollWork = 64, kPassesPerTurn = 1024;
constexpr uint64_t kRoundsPerStart = 1024, kCrowd = 8;
constexpr size_t kHostStackBytes = size_t{256} << 20;

}  // namespace

thread_local Engine* Engine::active = nullptr;

/// What runs on the fibers.
struct Engine::Fibers {
  /// No exception may reach generated code: it ends the simulation from here.
  template <class Work>
  static void guarded(Thread& thread, Work work) {
    Engine& engine = current();
    try {
      work(engine);
    } catch (...) {
      engine.failure_ = std::current_exception();
    }
    if (engine.failure_ || thread.state != Thread::State::running) engine.suspend(thread);
  }

  static void instruction(Thread* thread, uint32_t op, const uint64_t* in, uint64_t* out) {
    const Site& site = thread->block->run->code->sites[op];
    const size_t operands = site.entry->operands.size();
    if (site.op->guarded && in[operands] == 0) {
      std::copy_n(in + operands + 1, site.entry->results.size(), out);
      if (current().options.count_bank_conflicts) note_bank_access(*thread, op, 0, 0);
      return;
    }
    thread->site = &site;
    thread->in = in;
    thread->out = out;
    guarded(*thread, [&](Engine& engine) { engine.execute(*thread, site); });
    if (Engine& engine = current(); engine.chance(4)) {
      engine.wake(*thread);
      engine.suspend(*thread);
    }
  }

  static void variable(Thread* thread, uint32_t op) {
    if (current().checks) guarded(*thread, [&](Engine& engine) { touch_registers(engine, *thread, op); });
  }

  static void repeat(Thread* thread, uint32_t op, LoopWatch* watch, uint64_t state, uint64_t gap) {
    guarded(*thread, [&](Engine& engine) {
      const Site& site = thread->block->run->code->sites[op];
      const bool circles = watch->pass(state, engine.changes_, op, site.end);
      if (circles && !(thread->circling && thread->circling->holds(op, engine.changes_))) thread->circling = watch;
      engine.count_work(*thread, op);
      engine.idle_work_ += watch->recedes(gap) || thread->polled ? kPollWork : 1;
      if (!std::exchange(thread->polled, false) && !circles && ++engine.passes_ % kPassesPerTurn != 0) return;
      thread->site = &site;
      thread->state = Thread::State::looping;
      engine.loopers_.push_back(thread);
      engine.has_spinners_ = true;
    });
  }

  static void division_by_zero(Thread* thread, uint32_t op) {
    guarded(*thread, [&](Engine& engine) {
      thread->site = &thread->block->run->code->sites[op];
      if (thread->site->op->opcode == ir::Opcode::for_) {
        engine.abort({.kind = Finding::Kind::hang,
                      .message = "a loop's step is 0",
                      .parties = {engine.party(thread->event(), "never leaves this loop")},
                      .fix = "give for_ a positive step"});
      }
      if (!engine.checks) return;
      engine.report({.kind = Finding::Kind::division_by_zero,
                     .message = "an integer is divided by zero",
                     .parties = {engine.party(thread->event(), "divides by zero")},
                     .fix = "test the divisor with if_; select computes both sides"});
    });
  }

  static void start(context::transfer_t from) {
    static constexpr Hooks kHooks{instruction, variable, repeat, division_by_zero};
    auto* thread = static_cast<Thread*>(from.data);
    current().save_left(from.fctx);
    const Run& run = *thread->block->run;
    run.code->host.entry(thread, &kHooks, run.parameters.data(), thread->block->rank << kRankShift | kSharedStart);
    thread->state = Thread::State::exited;
    current().suspend(*thread);
  }
};

Engine::Engine(const SimulatorOptions& options, std::vector<Run> runs, const Allocations& allocations,
               BankCounts& bank_counts)
    : options(options),
      checks(options.checks),
      allocations(allocations),
      bank_counts(bank_counts),
      runs_(std::move(runs)),
      random_(options.seed),
      next_progress_(std::chrono::steady_clock::now() + std::chrono::seconds(2)) {
  uint64_t blocks = 0;
  std::vector<std::pair<uint64_t, uint64_t>> written;
  for (Run& run : runs_) {
    const uint64_t count = uint64_t{run.grid[0]} * run.grid[1] * run.grid[2];
    run.first_block = static_cast<uint32_t>(blocks);
    run.clusters = static_cast<uint32_t>(count / run.program().plan.cluster_size());
    blocks += count;
    if (blocks > UINT32_MAX) detail::fail("{} blocks are queued, which is more than the simulator can run", blocks);
    if (run.code->has_raw_accesses) written.emplace_back(0, UINT64_MAX);
    for (const Range& range : run.ranges) {
      if (!range.writable) continue;
      written.emplace_back(range.begin, range.end);
      for (const uint64_t offset : range.peer_offsets) written.emplace_back(range.begin + offset, range.end + offset);
    }
    several_streams_ |= run.stream != runs_[0].stream;
  }
  std::ranges::sort(written);
  written.erase(std::ranges::unique(written).begin(), written.end());
  for (Run& run : runs_) {
    for (Range& range : run.ranges) {
      range.tracked = !range.peer_offsets.empty() || std::ranges::any_of(written, [&](const auto& other) {
        return other.first < range.end && range.begin < other.second;
      });
    }
  }
  active = this;
}

Engine::~Engine() {
  active = nullptr;
  forget_joins();
  if (progress_shown_) std::fputs("\r\033[K", stderr);
}

std::vector<Finding> Engine::run() {
  try {
    schedule();
    if (suspicion_) report(*suspicion_);
  } catch (const Stop&) {
    detail::ensure(!findings_.empty(), "the simulation stopped with nothing to report");
  }
  return std::move(findings_);
}

void Engine::schedule() {
  for (uint64_t turn = 1; first_unfinished_ < runs_.size(); ++turn) {
    if (turn % 256 == 0) show_progress();
    // Each round runs every spinning thread, so a crowd of blocks that wait their turn is slow, and shows nothing new.
    const bool is_crowded = has_spinners_ && clusters_.size() >= kCrowd;
    if (chance(64) && (complete_transfer(false) || (!is_crowded && start_cluster()))) continue;
    if (!ready_.empty()) {
      resume_next();
      continue;
    }
    if (!complete_transfer(true)) end_round();
  }
}

// Every thread waits, or has come to the end of a loop's pass.
void Engine::end_round() {
  has_spinners_ = !loopers_.empty();
  if (advanced_) ++period_;
  if (advanced_ || filling_) circling_rounds_ = circling_work_ = 0;
  advanced_ = filling_ = false;
  if (++circling_rounds_ > kCirclingRounds) {
    if (start_clusters(UINT64_MAX)) return;
    if (circling_work_ > kCirclingWork) abort(explain_stall(*this, clusters_));
  }
  if (std::exchange(progressed_, false)) {
    idle_rounds_ = idle_work_ = 0;
    // A spin that writes looks like work, and may be waiting for a block that has not started.
    if (!loopers_.empty() && ++busy_rounds_ % kRoundsPerStart == 0) start_cluster();
    if (resume_loopers()) return;
  }
  if (start_clusters(++idle_rounds_)) return;
  if ((idle_rounds_ > kIdleRounds && idle_work_ > kIdleWork) || !resume_loopers())
    abort(explain_stall(*this, clusters_));
}

void Engine::count_work(const Thread& thread, uint32_t op) {
  if (thread.circling && thread.circling->holds(op, changes_)) {
    ++circling_work_;
  } else {
    advanced_ = true;
  }
}

void Engine::note_arrival(MBarrier& barrier, bool ends_phase) {
  progressed_ = true;
  if (ends_phase) barrier.ended_in = period_;
  filling_ |= barrier.ended_in != period_;
}

void Engine::run_host_code(const std::function<void()>& work) {
  if (!host_stack_) host_stack_ = map_pages(kHostStackBytes, true);
  if (!host_stack_) detail::fail("the simulator cannot reserve {} bytes for a host model's stack", kHostStackBytes);
  note_change();  // It may keep state of its own.
  run_on_stack({host_stack_.get(), kHostStackBytes}, work);
}

Thread& Engine::take_next() {
  if (options.seed != 0) std::swap(ready_.front(), ready_[random_() % ready_.size()]);
  Thread& thread = *ready_.front();
  ready_.pop_front();
  thread.state = Thread::State::running;
  return thread;
}

void Engine::resume_next() {
  switch_fiber(nullptr, &take_next());
  if (failure_) std::rethrow_exception(failure_);
  if (left_->state == Thread::State::exited) finish_thread(*left_);
}

// Going straight to the next thread saves a switch, and that thread usually stands in the same calls, so the host
// predicts its returns.
void Engine::suspend(Thread& thread) {
  const bool needs_scheduler = failure_ || options.seed != 0 || ready_.empty() || thread.state == Thread::State::exited;
  Thread* next = needs_scheduler ? nullptr : &take_next();
  if (next && !ready_.empty()) {
    for (ptrdiff_t line = 0; line < 4; ++line)
      __builtin_prefetch(static_cast<char*>(ready_.front()->fiber) + 64 * line);
  }
  if (next != &thread) switch_fiber(&thread, next);
}

void Engine::switch_fiber(Thread* from, Thread* next) {
  left_ = from;
  save_left(context::jump_fcontext(next ? next->fiber : scheduler_, next).fctx);
}

void Engine::wake(Thread& thread) {
  thread.state = Thread::State::ready;
  ready_.push_back(&thread);
}

void Engine::execute(Thread& thread, const Site& site) {
  count_work(thread, site.id);
  const ir::Group kind = site.entry->group;
  if (kind == ir::Group::thread) {
    Step step{*this, site, {&thread, 1}};
    return site.model(step);
  }
  Block& block = *thread.block;
  const size_t size = kind == ir::Group::warp ? 32 : 128;
  const std::span<Thread> group = block.threads_from(thread.index / size * size, size);
  Rendezvous& meeting = kind == ir::Group::warp ? block.warps[thread.warp()].rendezvous
                                                : block.warpgroups[thread.index / size].rendezvous;
  thread.state = Thread::State::gathering;
  // The group has split. The stall that follows reports it, once each thread has got as far as it can.
  if (meeting.count != 0 && meeting.site != &site) return;
  meeting.site = &site;
  if (++meeting.count < (kind == ir::Group::warp ? group.size() : size)) return;

  meeting.count = 0;
  for (Thread& member : group) {
    ++member.count(Track::warp_step);
    if (options.count_bank_conflicts && member.lane() == 0) settle_bank_accesses(*this, member);
  }
  Step step{*this, site, group};
  site.model(step);
  for (Thread& member : group) {
    if (member.state == Thread::State::gathering) wake(member);
  }
}

bool Engine::complete_transfer(bool only_if_wanted) {
  auto chosen = std::ranges::find_if(transfers_, [&](const Transfer& transfer) {
    return only_if_wanted ? transfer.barrier->polled || !transfer.barrier->waiters.empty() : chance(2);
  });
  if (chosen == transfers_.end()) return false;
  const std::function<void()> complete = std::move(chosen->complete);
  transfers_.erase(chosen);
  complete();
  return true;
}

bool Engine::resume_loopers() {
  for (Thread* thread : loopers_) wake(*thread);
  return !std::exchange(loopers_, {}).empty();
}

std::shared_ptr<char> Engine::take_stacks(size_t bytes) {
  for (const auto& [size, memory] : stacks_) {
    if (size == bytes && memory.use_count() == 1) return memory;
  }
  std::shared_ptr<char> memory = map_pages(bytes, true);
  if (!memory) detail::fail("the simulator cannot reserve {} bytes for a block's stacks; give it fewer SMs", bytes);
  return stacks_.emplace_back(bytes, std::move(memory)).second;
}

void Engine::start_block(Block& block) {
  const ir::Program& program = block.run->program();
  const size_t threads = block.live_threads = program.plan.threads;
  const size_t stack_bytes = block.run->code->stack_bytes;
  block.threads.resize(threads);
  block.warps.resize((threads + 31) / 32);
  block.warpgroups.resize((threads + 127) / 128);
  for (Warpgroup& warpgroup : block.warpgroups) warpgroup.registers = program.entry_registers;
  block.shared.assign(detail::round_up(program.plan.shared_bytes, kCellBytes), kPoison);
  if (!histories_.empty()) {
    block.history = std::move(histories_.back());
    histories_.pop_back();
    for (Cell& cell : block.history) cell.clear();
  }
  if (checks) block.history.resize(block.shared.size() / kCellBytes);
  block.stacks = take_stacks(threads * stack_bytes);
  for (size_t index = 0; index < threads; ++index) {
    Thread& thread = block.threads[index];
    thread.block = &block;
    thread.index = static_cast<uint16_t>(index);
    if (several_streams_ && !program.plan.dependent_launch) thread.clock = block.run->waited;
    thread.fiber = context::make_fcontext(block.stacks.get() + (index + 1) * stack_bytes, stack_bytes, Fibers::start);
    ready_.push_back(&thread);
  }
}

Cell& Engine::global_cell(uint64_t address) {
  const uint64_t cell = address / kCellBytes;
  if (!last_page_.second || last_page_.first != cell / kPageCells) {
    std::unique_ptr<Page>& page = pages_[cell / kPageCells];
    if (!page) page = std::make_unique<Page>();
    last_page_ = {cell / kPageCells, page.get()};
  }
  return (*last_page_.second)[cell % kPageCells];
}

}  // namespace heddle::sim
