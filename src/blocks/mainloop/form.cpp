#include "src/blocks/mainloop/form.h"

#include <algorithm>
#include <numeric>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

constexpr int kWidestSwizzle = 128;

EpilogueOptions epilogue_options(const MainloopPlan& plan) { return {plan.warpgroups(), *plan.options.store_buffers}; }

MainloopPlan with_stages(MainloopPlan plan, int64_t other_bytes) {
  constexpr int64_t kBarriersAndPadding = 1024;
  // Three stages hide cp.async's latency, and leave room for a second block if the tile is small.
  const int usual = plan.options.unit == MatrixUnit::mma_sync ? 3 : 16;
  const int64_t room =
      shared_bytes_left() - kBarriersAndPadding - other_bytes - Epilogue::shared_bytes(epilogue_options(plan));
  int& stages = plan.options.stages;
  stages = static_cast<int>(std::min<int64_t>(stages == 0 ? usual : stages, room / plan.stage_bytes()));
  if (stages < 2) {
    fail<ResourceError>(plan.at,
                        "a mainloop needs 2 stages of {} bytes, but only {} bytes of shared memory are left for them; "
                        "take a smaller tile or depth, or give earlier mainloops fewer stages",
                        plan.stage_bytes(), std::max<int64_t>(room, 0));
  }
  return plan;
}

View stage_buffer(const std::string& name, const MainloopPlan& plan, const View& operand, int64_t rows) {
  const bool is_transposed = major_of(operand) == Major::rows;
  const int64_t depth = plan.options.depth;
  const int64_t inner = is_transposed ? rows : depth;
  const View buffer = shared(name, operand.type, {plan.options.stages, is_transposed ? depth : rows, inner},
                             swizzle(std::gcd<int>(kWidestSwizzle, inner * operand.type.bits() / 8)));
  return is_transposed ? buffer.transposed() : buffer;
}

}  // namespace

Major major_of(const View& operand) {
  if (operand.axis(-1).stride.constant() == 1) return Major::k;
  // The matrix units, and ldmatrix, transpose 16-bit types alone.
  return operand.type.bits() == 16 && operand.axis(-2).stride.constant() == 1 ? Major::rows : Major::none;
}

MainloopForm::MainloopForm(MainloopPlan settled, int64_t other_bytes)
    : plan(with_stages(std::move(settled), other_bytes)),
      a_stages(stage_buffer("a", plan, plan.a, plan.rows())),
      b_stages(stage_buffer("b", plan, plan.b, plan.staged_columns())),
      epilogue(epilogue_options(plan)) {}

void copy_by_threads(const View& from, const View& to) {
  // Each thread has this many loads in flight, and the loop keeps their addresses few.
  constexpr int kElementsEach = 8;
  const Shape shape = to.shape();
  const int64_t rows = std::gcd(shape[0], std::max<int64_t>(1, kElementsEach * role_threads() / shape[1]));
  for_(shape[0] / rows, [&](const Value& part) { copy(from(chunk(part, rows)), to(chunk(part, rows))); });
}

Fragment joined(const std::vector<Fragment>& parts, const Layout& layout) {
  std::vector<Value> values;
  for (const Fragment& part : parts) std::ranges::copy(part.values(), std::back_inserter(values));
  return {layout, values};
}

TransformLoads::TransformLoads(const OperandTransform& transform, const MainloopStep& first)
    : transform_(transform), first_(first) {
  if (transform.load) ahead_ = transform.load(first);
}

std::vector<Fragment> TransformLoads::advance(const Value& step) {
  std::vector<Fragment> present = ahead_;
  if (!transform_.load) return present;
  const std::vector<Fragment> next = transform_.load({first_.part, step + 1, first_.layout});
  for (size_t index = 0; index < ahead_.size(); ++index) ahead_[index] = next.at(index);
  return present;
}

}  // namespace heddle::detail
