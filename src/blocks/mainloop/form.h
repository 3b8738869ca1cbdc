#pragma once

// What the mainloops of the three matrix units share.

#include "heddle/blocks/mainloop.h"
#include "heddle/dsl/library.h"
#include "heddle/tile.h"

namespace heddle::detail {

/// The dimension of an operand that is adjacent in memory, if the matrix units can take it that way.
enum class Major : uint8_t { k, rows, none };
Major major_of(const View& operand);

/// One tile's work.
struct Product {
  Tile tile;
  /// The tile's rows of each operand, by all of K. There are two `b`s in a gated product.
  View a;
  std::vector<View> b;
};

/// The state that one role keeps from tile to tile.
class MainloopPosition {
 public:
  virtual ~MainloopPosition() = default;
  virtual void multiply(const Product& product, const FinishTile& finish) = 0;
};

/// The operands and settled options of a mainloop, and what follows from them.
struct MainloopPlan {
  /// Checks the options, and settles all but the stages.
  MainloopPlan(const View& a, const View& b, const MainloopOptions& given, SourceLine at);

  int64_t rows() const { return options.tile[0]; }
  int64_t columns() const { return options.tile[1]; }
  int halves() const { return options.second_b ? 2 : 1; }
  bool transforms() const { return static_cast<bool>(options.transform_a.apply); }
  DType sum_type() const { return b.type.is_integer() ? i32 : f32; }
  bool has_dense_operands() const { return major_of(a) != Major::none && major_of(b) != Major::none; }
  /// Whether block scales come through shared memory.
  bool stages_scales() const {
    return options.block_scales && options.unit == MatrixUnit::wgmma && has_dense_operands();
  }
  /// The type in whose operand layout `a` is loaded into registers.
  DType layout_type_of_a() const { return options.transform_a.takes_words ? a.type : b.type; }
  /// The rows of `b` in each block's stage: a pair on tcgen05 holds half each.
  int64_t staged_columns() const { return columns() / (options.unit == MatrixUnit::tcgen05 ? options.cluster->x : 1); }
  int64_t stage_bytes() const {
    return (rows() * a.type.bits() + staged_columns() * b.type.bits()) * options.depth / 8;
  }
  /// Those that multiply, or on tcgen05 those that run the epilogue.
  int warpgroups() const;

  View a, b;
  MainloopOptions options;
  /// Where it was declared.
  SourceLine at;
};

/// A mainloop on one matrix unit. Making one takes the shared memory of its stages and of its epilogue.
class MainloopForm {
 public:
  /// `other_bytes` is the shared memory that the unit needs besides.
  MainloopForm(MainloopPlan settled, int64_t other_bytes);
  virtual ~MainloopForm() = default;

  virtual std::vector<MainloopRole> roles() const = 0;
  virtual std::shared_ptr<MainloopPosition> start(const MainloopRole& role) const = 0;

  /// The rows of a stage of `b` that one of the `b`s fills.
  Slice half(int index) const { return chunk(index, plan.columns() / plan.halves()); }

  void check_kernel(SourceLine at) const { check_origin(origin, "a mainloop", {}, at); }

  const Origin origin = origin_here();
  const MainloopPlan plan;
  /// [stages, rows, depth], each laid out as its operand is in global memory.
  const View a_stages, b_stages;
  Epilogue epilogue;
};

std::shared_ptr<MainloopForm> make_mma_sync_form(const MainloopPlan& plan);
std::shared_ptr<MainloopForm> make_wgmma_form(const MainloopPlan& plan);
std::shared_ptr<MainloopForm> make_tcgen05_form(const MainloopPlan& plan);

/// The tile's matrix of an operand that may have layers.
inline View layer_of(const View& operand, const Tile& tile) {
  return operand.rank() == 3 ? operand[tile.layer] : operand;
}

/// The role's threads copy a step of an operand through their registers.
void copy_by_threads(const View& from, const View& to);
/// Fragments of one layout as one of `layout`, whose slots must be theirs in order.
Fragment joined(const std::vector<Fragment>& parts, const Layout& layout);

/// Runs `OperandTransform::load` a step ahead of its use.
class TransformLoads {
 public:
  TransformLoads(const OperandTransform& transform, const MainloopStep& first);
  /// At the top of each step, in order: what was loaded for it.
  std::vector<Fragment> advance(const Value& step);

 private:
  const OperandTransform& transform_;
  MainloopStep first_;
  std::vector<Fragment> ahead_;
};

}  // namespace heddle::detail
