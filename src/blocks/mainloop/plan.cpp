// What a mainloop chooses for a target, and what it refuses.

#include <algorithm>

#include "runtime/support.h"
#include "src/blocks/mainloop/form.h"

namespace heddle::detail {

namespace {

/// A step is one line of the widest swizzle.
constexpr int kStepBits = 1024;

bool is_fp8(DType type) { return type == e4m3 || type == e5m2; }

void check_operands(const MainloopPlan& plan) {
  const View& a = plan.a;
  const View& b = plan.b;
  for (const View& operand : {a, b}) {
    if (operand.space != Space::global || operand.rank() < 2 || operand.rank() > 3)
      fail(plan.at, "a mainloop's operands are global, [rows, k] or [layers, rows, k], but got {}", operand);
  }
  if (b.type != bf16 && b.type != f16 && !is_fp8(b.type) && b.type != i8 && b.type != f32)
    fail(plan.at, "a mainloop multiplies bf16, f16, e4m3 or e5m2, i8, or f32 as tf32, not {}", b);
  if (b.type == i8 && plan.options.promote) fail(plan.at, "sums of i8 are exact, and take no promotion or scale");
  if (a.type != b.type && !(is_fp8(a.type) && is_fp8(b.type)) && !plan.transforms())
    fail(plan.at, "a mainloop's operands have one type, but got {} and {}; convert the first with transform_a", a, b);
  if (is_fp8(b.type) && !target().has(Feature::fp8))
    fail(plan.at, "{} has no MMA for {}; it needs sm_89 or later", target().arch, b.type);
  const std::optional<View>& second = plan.options.second_b;
  if (second && (second->type != b.type || second->rank() != b.rank() || major_of(*second) != major_of(b)))
    fail(plan.at, "second_b must have the type, rank and major dimension of {}, but got {}", b, *second);
}

void check_block_scales(const MainloopPlan& plan) {
  const std::optional<BlockScales>& scales = plan.options.block_scales;
  if (!scales) return;
  if (plan.options.scale) fail(plan.at, "a mainloop takes `scale` or `block_scales`, not both");
  if (scales->second_b.has_value() != plan.options.second_b.has_value())
    fail(plan.at, "a mainloop's block scales need a second_b if the mainloop has one, and not otherwise");
  for (const View& each : {scales->a, scales->b, scales->second_b.value_or(scales->b)}) {
    if (each.space != Space::global || each.type != f32 || each.rank() < 2 || each.rank() > 3)
      fail(plan.at, "block scales are global f32, [rows, steps] or [layers, rows, steps], but got {}", each);
  }
}

/// Why a unit cannot serve a plan whose tile and cluster may still be unset; null if it can.
const char* problem(const MainloopPlan& plan, MatrixUnit unit) {
  const MainloopOptions& options = plan.options;
  const auto [x, y, z] = options.cluster.value_or(ClusterShape());
  if (unit == MatrixUnit::wgmma) return target().has(Feature::wgmma) ? nullptr : "the target has no wgmma";
  if (options.ping_pong) return "ping-pong needs wgmma";
  if (unit == MatrixUnit::mma_sync) return x * y * z == 1 ? nullptr : "mma.sync takes no cluster";
  if (!target().has(Feature::tcgen05)) return "the target has no tcgen05";
  if (plan.b.type.bits() != 16 || options.promote || plan.transforms())
    return "tcgen05 takes bf16 or f16, with no promotion, scale or transform";
  if (x > 2 || y * z != 1) return "tcgen05 takes no cluster but a pair along x";
  if (plan.rows() != 0 && (plan.rows() != 128 || plan.columns() % (32 * plan.halves()) != 0))
    return "a tile of tcgen05 has 128 rows, and a multiple of 32 columns of each b";
  return nullptr;
}

MatrixUnit choose_unit(const MainloopPlan& plan) {
  std::optional<MatrixUnit> unit = plan.options.unit;
  for (const MatrixUnit each : {MatrixUnit::wgmma, MatrixUnit::tcgen05}) {
    if (!unit && !problem(plan, each)) unit = each;
  }
  if (const char* why = problem(plan, unit.value_or(MatrixUnit::mma_sync)))
    fail(plan.at, "this mainloop cannot run on {}: {}", target().arch, why);
  return unit.value_or(MatrixUnit::mma_sync);
}

std::array<int64_t, 2> usual_tile(const MainloopPlan& plan) {
  const MainloopOptions& options = plan.options;
  if (options.unit == MatrixUnit::tcgen05) return {128, 256};
  // Each of these wants registers beside the accumulator.
  const bool is_crowded = options.promote || options.ping_pong || plan.transforms() || !plan.has_dense_operands();
  if (options.ping_pong && options.promote) return {64, 128};
  const bool is_roomy = options.unit == MatrixUnit::wgmma || target().shared_bytes >= 160 << 10;
  return {128, is_crowded || !is_roomy ? 128 : 256};
}

ClusterShape usual_cluster(const MainloopPlan& plan) {
  if (plan.options.unit == MatrixUnit::tcgen05) return {.x = 2};
  const bool can_share_b = plan.has_dense_operands() && plan.columns() / plan.halves() % 16 == 0;
  return {.x = plan.options.unit == MatrixUnit::wgmma && can_share_b ? 2 : 1};
}

int usual_depth(const MainloopPlan& plan) {
  const int full = kStepBits / plan.b.type.bits();
  // Where three stages would not fit beside an epilogue's buffers, mma.sync does better with more and shallower ones.
  // Hooks count on the depth, so it must not change with the target under them.
  const int64_t needed = 3 * (plan.rows() + plan.columns()) * kStepBits / 8 + (17 << 10);
  const bool has_hooks = plan.options.scale || plan.options.block_scales || plan.transforms();
  return plan.options.unit == MatrixUnit::mma_sync && needed > shared_bytes_left() && !has_hooks ? full / 2 : full;
}

void check_sizes(const MainloopPlan& plan) {
  const MainloopOptions& options = plan.options;
  const int least_columns = 8 * plan.halves();
  if (plan.rows() < 64 || plan.rows() > 256 || plan.rows() % 64 != 0 || plan.columns() < least_columns ||
      plan.columns() > 256 || plan.columns() % least_columns != 0) {
    fail(plan.at, "a mainloop's tile has 64, 128, 192 or 256 rows, and a multiple of {} columns up to 256, not {} x {}",
         least_columns, plan.rows(), plan.columns());
  }
  // Two MMAs deep, and a whole 16 bytes of a narrower `a`.
  const int least_depth =
      std::max(512 / plan.b.type.bits(), (options.transform_a.takes_words ? 256 : 128) / plan.a.type.bits());
  if (options.depth < least_depth || options.depth % least_depth != 0)
    fail(plan.at, "a mainloop's depth must be a positive multiple of {}, not {}", least_depth, options.depth);
  if (options.stages < 0 || options.stages == 1)
    fail(plan.at, "a mainloop needs 2 stages or more, not {}: it holds one while it waits for the next",
         options.stages);
  if (*options.store_buffers < 0) fail(plan.at, "a mainloop cannot have {} store buffers", *options.store_buffers);
  const int64_t accumulators = plan.rows() * plan.columns() / (options.ping_pong ? 1 : plan.warpgroups());
  if (options.unit != MatrixUnit::tcgen05 && accumulators / kWarpgroupThreads > 208) {
    fail<ResourceError>(plan.at,
                        "a tile of {} x {} needs {} registers of each thread for its accumulator; take a smaller",
                        plan.rows(), plan.columns(), accumulators / kWarpgroupThreads);
  }
}

}  // namespace

MainloopPlan::MainloopPlan(const View& a, const View& b, const MainloopOptions& given, SourceLine at)
    : a(a), b(b), options(given), at(at) {
  options.promote |= options.scale || options.block_scales;
  check_operands(*this);
  check_block_scales(*this);
  options.unit = choose_unit(*this);
  if (options.tile == std::array<int64_t, 2>{}) options.tile = usual_tile(*this);
  if (!options.cluster) options.cluster = usual_cluster(*this);
  if (options.depth == 0) options.depth = usual_depth(*this);
  if (!options.store_buffers) {
    // A thread holds a row of tensor memory's accumulator, so its own stores are wide already.
    options.store_buffers = options.unit == MatrixUnit::wgmma ? 2 : (options.unit == MatrixUnit::mma_sync ? 1 : 0);
  }
  check_sizes(*this);
}

int MainloopPlan::warpgroups() const {
  if (options.unit == MatrixUnit::wgmma) return rows() == 192 ? 3 : (options.ping_pong || rows() > 64 ? 2 : 1);
  // With mma.sync, a warp has at most 64 x 64 accumulators, and half as many if it needs registers for more.
  const int64_t most = options.promote || transforms() ? 64 * 128 : 128 * 128;
  return options.unit == MatrixUnit::mma_sync && rows() * columns() > most ? 2 : 1;
}

}  // namespace heddle::detail
