// Blackwell's mainloop. In a pair of blocks, each loads its rows of a and half of b, and one warp of the leader
// multiplies for both. Tensor memory holds two accumulators, so that one is stored while the next is made.

#include "runtime/support.h"
#include "src/blocks/mainloop/form.h"

namespace heddle::detail {

namespace {

/// The epilogue takes this many columns at a time, of all b together.
constexpr int kPiece = 32;
constexpr int kAccumulators = 2;

class Tcgen05Form : public MainloopForm {
 public:
  explicit Tcgen05Form(const MainloopPlan& settled)
      : MainloopForm(settled, 0),
        blocks(plan.options.cluster->x),
        operands("operands",
                 {.producer = plan.has_dense_operands() ? tma(a_stages, b_stages) : warp_writers(4, a_stages, b_stages),
                  .consumer = tcgen05_reader(),
                  .blocks = blocks}),
        sums("sums",
             {.producer = tcgen05_writer(), .consumer = warp_readers(4), .stages = kAccumulators, .blocks = blocks}),
        memory(plan.options.tensor_memory
                   ? *plan.options.tensor_memory
                   : TensorMemory(static_cast<int>(kAccumulators * plan.columns()), {.blocks = blocks})) {}

  std::vector<MainloopRole> roles() const override {
    return {{"load", {.warps = plan.has_dense_operands() ? 1 : 4}, true, false},
            {"multiply", {.warps = 1}, false, false},
            {"store", {.warps = 4}, false, true}};
  }

  std::shared_ptr<MainloopPosition> start(const MainloopRole& role) const override;

  /// With k = 0, one step of zeros clears the accumulator.
  Value steps_of(const Product& product) const { return max(1, ceil_div(product.a.size(1), plan.options.depth)); }
  Value issues_mmas() const { return blocks == 1 ? constant(boolean, true) : leads_pair(); }

  const int blocks;
  const Pipeline operands, sums;
  const TensorMemory memory;
};

class Loader : public MainloopPosition {
 public:
  explicit Loader(const Tcgen05Form& form) : form_(form), slot_(form.operands.producer()) {}

  void multiply(const Product& product, const FinishTile&) override {
    profile("load", [&] {
      for_(form_.steps_of(product), [&](const Value& step) {
        const Slice depth = chunk(step, form_.plan.options.depth);
        slot_.acquire();
        bring(product.a(all, depth), form_.a_stages);
        bring_b(product.b, depth);
        slot_.commit();
        ++slot_;
      });
    });
  }

 private:
  void bring(const View& from, const View& stages) const {
    if (form_.plan.has_dense_operands()) return slot_.load(from, stages);
    copy_by_threads(from, stages[slot_]);
  }

  void bring_b(const std::vector<View>& b, const Slice& depth) const {
    const View& stages = form_.b_stages;
    if (form_.blocks == 1) {
      for (int half = 0; half < std::ssize(b); ++half) bring(b[half](all, depth), stages(all, form_.half(half)));
    } else if (b.size() == 2) {
      if_(leads_pair(), [&] { bring(b[0](all, depth), stages); }, [&] { bring(b[1](all, depth), stages); });
    } else {
      bring(b[0](chunk(cluster_rank(), form_.plan.staged_columns()), depth), stages);
    }
  }

  const Tcgen05Form& form_;
  Slot slot_;
};

class Multiplier : public MainloopPosition {
 public:
  // The sync before tensor memory is freed outlasts the last releases, so this producer needs no drain.
  explicit Multiplier(const Tcgen05Form& form)
      : form_(form), slot_(form.operands.consumer()), sum_(form.sums.producer_at(0)) {}

  void multiply(const Product& product, const FinishTile&) override {
    profile("mainloop", [&] {
      if_(form_.issues_mmas(), [&] {
        sum_.acquire();
        const TensorMemory accumulator = form_.memory(chunk(sum_.index(), form_.plan.columns()));
        for_(form_.steps_of(product), [&](const Value& step) {
          slot_.wait();
          tcgen05_mma(accumulator, form_.a_stages[slot_], form_.b_stages[slot_].transposed(), {.accumulate = step > 0});
          slot_.release();
          ++slot_;
        });
        sum_.commit();
        ++sum_;
      });
    });
  }

 private:
  const Tcgen05Form& form_;
  Slot slot_, sum_;
};

class EpilogueWarpgroup : public MainloopPosition {
 public:
  explicit EpilogueWarpgroup(const Tcgen05Form& form) : form_(form), sum_(form.sums.consumer()) {}

  void multiply(const Product& product, const FinishTile& finish) override {
    const MainloopPlan& plan = form_.plan;
    const int64_t width = plan.columns() / plan.halves();
    const int64_t each = kPiece / plan.halves();
    sum_.wait();
    for_(width / each, [&](const Value& piece) {
      std::vector<Fragment> halves;
      for (int half = 0; half < plan.halves(); ++half) {
        const Value first = sum_.index() * plan.columns() + half * width + piece * each;
        halves.push_back(load(form_.memory(range(first, each)), f32));
      }
      finish({product.tile.rows, product.tile.cols(chunk(piece, each)), product.tile.layer},
             joined(halves, form_.memory(range(0, kPiece)).layout()));
    });
    sum_.release();
    ++sum_;
  }

 private:
  const Tcgen05Form& form_;
  Slot sum_;
};

std::shared_ptr<MainloopPosition> Tcgen05Form::start(const MainloopRole& role) const {
  if (role.loads) return std::make_shared<Loader>(*this);
  if (role.finishes) return std::make_shared<EpilogueWarpgroup>(*this);
  return std::make_shared<Multiplier>(*this);
}

}  // namespace

std::shared_ptr<MainloopForm> make_tcgen05_form(const MainloopPlan& plan) {
  const std::optional<TensorMemory>& memory = plan.options.tensor_memory;
  if (memory && (memory->columns() < kAccumulators * plan.columns() || memory->blocks() != plan.options.cluster->x)) {
    fail(plan.at, "this mainloop needs {} columns of tensor memory for {} blocks, but got {} for {}",
         kAccumulators * plan.columns(), plan.options.cluster->x, memory->columns(), memory->blocks());
  }
  return std::make_shared<Tcgen05Form>(plan);
}

}  // namespace heddle::detail
