#pragma once

// Runs the launches that are queued, on all devices together, until they finish or something is found.

#include <chrono>
#include <exception>
#include <list>
#include <random>
#include <set>

#include "heddle/sim/simulator.h"
#include "src/sim/state.h"

namespace heddle::sim {

/// Thrown to end a simulation that cannot or need not go on.
struct Stop {};

/// One execution of an instruction: by a thread, or by all the threads of its group.
struct Step {
  Engine& engine;
  const Site& site;
  std::span<Thread> threads;

  Thread& thread() const { return threads[0]; }
  Block& block() const { return *threads[0].block; }
  Run& run() const { return *block().run; }
  int64_t attribute(size_t index) const { return site.entry->attributes[index]; }
  template <class T>
  T attribute(size_t index) const {
    return static_cast<T>(attribute(index));
  }
  DType type_attribute(size_t index) const { return {attribute<DType::Code>(index)}; }
  /// An operand of the first thread.
  uint64_t operand(size_t index) const { return threads[0].in[index]; }
  /// Keeps the threads from going on until `Engine::wake`.
  void wait() const {
    for (Thread& each : threads) each.state = Thread::State::waiting;
  }
};

/// The model of each family of the instruction table.
using Models = std::vector<std::pair<const char*, Model>>;
/// Null if the family has none.
Model find_model(const std::string& family);

/// Asynchronous work that ends on an mbarrier.
struct Transfer {
  MBarrier* barrier;
  std::function<void()> complete;
};

using BankCounts = std::map<std::pair<std::string, uint32_t>, BankConflicts>;
struct Allocation {
  /// The address after its last byte.
  uint64_t end = 0;
  int device = 0;
};
/// The simulator's live allocations, by their first byte.
using Allocations = std::map<uint64_t, Allocation>;
/// The one that holds some bytes, or null.
const Allocation* find_allocation(const Allocations& allocations, uint64_t address, size_t bytes);

class Engine {
 public:
  Engine(const SimulatorOptions& options, std::vector<Run> runs, const Allocations& allocations,
         BankCounts& bank_counts);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// The one that is running on this thread.
  static Engine& current() { return *active; }
  static bool is_running() { return active != nullptr; }

  std::vector<Finding> run();

  void wake(Thread& thread);
  /// Something has changed that a spinning thread might be waiting for.
  void note_progress() {
    progressed_ = true;
    note_change();
  }
  /// A loop's next pass may differ from its last, though its variables are the same.
  void note_change() { ++changes_; }
  /// Something has been counted at an mbarrier. A loop that does so may still be going round in circles.
  void note_arrival(MBarrier& barrier, bool ends_phase);
  /// Runs the user's host code, on a stack that is far larger than a fiber's.
  void run_host_code(const std::function<void()>& work);
  /// Completes `transfer` once nothing else can happen and someone waits for its barrier; with a seed, at any time.
  void start_transfer(Transfer transfer) { transfers_.push_back(std::move(transfer)); }

  /// Records a finding, once for each kind and set of lines. Throws `Stop` at the last one wanted.
  void report(Finding finding);
  bool has_reported(const Finding& finding) const;
  /// Records a finding that the simulation cannot run past.
  [[noreturn]] void abort(Finding finding);
  /// Holds back a read of unwritten memory: if a write turns out to race with it, the race is the better finding.
  void suspect(Finding finding);
  bool has_suspicion() const { return suspicion_.has_value(); }

  const Run& run_of(uint32_t block) const;
  /// Null if its block has ended.
  const Thread* thread_of(const ThreadEvent& event) const;
  /// All that is still to run comes after all that the blocks below this one did.
  uint32_t first_unsettled_block() const { return first_unsettled_block_; }
  /// All launches, if they are on several streams; otherwise none, since their order then says all.
  std::span<const Run> concurrent_runs() const { return {runs_.data(), several_streams_ ? runs_.size() : 0}; }
  /// `event` as one side of a finding.
  Finding::Party party(const ThreadEvent& event, std::string action) const;
  /// The history of the 16 bytes of global memory around `address`.
  Cell& global_cell(uint64_t address);

  const SimulatorOptions& options;
  const bool checks;
  const Allocations& allocations;
  BankCounts& bank_counts;
  ClockMemo acquire_memo;
  std::array<ClockMemo, 2> fence_memos;
  /// Stamps that threads were lately found to know. Nothing is ever forgotten, so these never go stale.
  struct Known {
    uint64_t askers = 0;
    Stamp stamp;
  };
  std::array<Known, 64> lately_known;
  /// What release writes to each global address have published.
  std::unordered_map<const uint8_t*, Released> global_flags;

 private:
  struct Fibers;
  static constexpr size_t kPageCells = 256;
  using Page = std::array<Cell, kPageCells>;

  void schedule();
  void resume_next();
  bool complete_transfer(bool only_if_wanted);
  bool resume_loopers();
  void end_round();
  bool start_cluster();
  /// Starts up to `count`, and says whether it started any.
  bool start_clusters(uint64_t count);
  void count_work(const Thread& thread, uint32_t op);
  void start_block(Block& block);
  void finish_thread(Thread& thread);
  void execute(Thread& thread, const Site& site);
  Thread& take_next();
  void suspend(Thread& thread);
  /// Runs the fiber of `next`, or the scheduler for null, until something comes back to the caller's, `from`.
  void switch_fiber(Thread* from, Thread* next);
  /// Called at the end of each switch, with where the fiber that left can be resumed.
  void save_left(void* fiber) { (left_ ? left_->fiber : scheduler_) = fiber; }
  bool chance(unsigned one_in) { return options.seed != 0 && random_() % one_in == 0; }
  void show_progress();
  std::shared_ptr<char> take_stacks(size_t bytes);

  static thread_local Engine* active;
  std::vector<Run> runs_;
  bool several_streams_ = false;
  size_t first_unfinished_ = 0;
  uint32_t first_unsettled_block_ = 0;
  std::list<Cluster> clusters_;
  std::deque<Thread*> ready_;
  std::vector<Thread*> loopers_;
  /// There are loopers in this round, or were in the last.
  bool has_spinners_ = false;
  std::list<Transfer> transfers_;
  std::vector<std::pair<size_t, std::shared_ptr<char>>> stacks_;
  std::shared_ptr<char> host_stack_;
  /// Those of blocks that have ended, for their memory.
  std::vector<std::vector<Cell>> histories_;
  void* scheduler_ = nullptr;
  Thread* left_ = nullptr;
  std::mt19937_64 random_;

  /// Since the last progress: how often the looping threads have all run, and how many passes they have made.
  bool progressed_ = false;
  uint64_t idle_rounds_ = 0, idle_work_ = 0;
  /// How often they have all run and made progress.
  uint64_t busy_rounds_ = 0;

  /// The passes of all loops, and the changes to memory.
  uint64_t passes_ = 0, changes_ = 1;
  /// In this round: a thread that is not going round in circles has run; an mbarrier is on its way to the end of a
  /// phase, which it has not reached before in this period. A period lasts as long as only circling threads run.
  bool advanced_ = false, filling_ = false;
  uint64_t period_ = 1;
  /// The rounds since either, and the instructions and passes in them.
  uint64_t circling_rounds_ = 0, circling_work_ = 0;

  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;
  std::pair<uint64_t, Page*> last_page_{};

  std::vector<Finding> findings_;
  std::set<std::string> reported_;
  std::optional<Finding> suspicion_;
  /// The kernel of the last party described, which is that of the finding being made.
  mutable const std::string* last_named_ = nullptr;
  std::exception_ptr failure_;

  std::chrono::steady_clock::time_point next_progress_;
  bool progress_shown_ = false;
};

/// Explains why no thread of `clusters` can go on.
Finding explain_stall(const Engine& engine, std::list<Cluster>& clusters);
/// Part of `group` has reached the instruction `site`, and the rest has not.
Finding explain_divergence(const Engine& engine, std::span<Thread> group, const Site& site);
/// The checks and the leftover work of a thread, and of a block, that has ended.
void retire_thread(Engine& engine, Thread& thread);
void retire_block(Engine& engine, Block& block);
/// A thread reads or writes variables that a wgmma may hold.
void touch_registers(Engine& engine, Thread& thread, uint32_t op);

}  // namespace heddle::sim
