#include "heddle/blocks/mainloop.h"

#include "runtime/support.h"
#include "src/blocks/mainloop/form.h"

namespace heddle {

using namespace detail;

namespace {

std::shared_ptr<MainloopForm> make_form(const MainloopPlan& plan) {
  const auto [x, y, z] = *plan.options.cluster;
  cluster(x, y, z);
  if (plan.options.unit == MatrixUnit::wgmma) return make_wgmma_form(plan);
  return plan.options.unit == MatrixUnit::tcgen05 ? make_tcgen05_form(plan) : make_mma_sync_form(plan);
}

void check_like(const View& given, const View& own, SourceLine at) {
  if (given.rank() < 2 || given.rank() > 3 || given.type != own.type || major_of(given) != major_of(own))
    fail(at, "this mainloop takes operands with the type and the major dimension of {}, but got {}", own, given);
}

}  // namespace

void MainloopWorker::multiply(const Tile& tile, const FinishTile& finish, SourceLine at) const {
  multiply(form_->plan.a, form_->plan.b, tile, finish, at);
}

void MainloopWorker::multiply(const View& a, const View& b, const Tile& tile, const FinishTile& finish,
                              SourceLine at) const {
  const CallSite site(at);
  form_->check_kernel(at);
  const MainloopPlan& plan = form_->plan;
  check_like(a, plan.a, site.line());
  check_like(b, plan.b, site.line());
  if (tile.rows.size.constant() != plan.rows() || tile.cols.size.constant() != plan.columns() / plan.halves()) {
    fail(site.line(), "this mainloop takes tiles of {} x {}, but got one of {} x {}; give the scheduler its tile()",
         plan.rows(), plan.columns() / plan.halves(), tile.rows.size, tile.cols.size);
  }
  const Value is_as_deep = a.size(-1) == b.size(-1);
  if (is_host_value(is_as_deep)) {
    require(is_as_deep,
            format("the mainloop at {} takes a[m, k] and b[n, k], but '{}' has a K of {{}}, and that of '{}' differs; "
                   "is one to be transposed()?",
                   plan.at, a.name, b.name),
            a.size(-1));
  }

  Product product{tile, layer_of(a, tile)(tile.rows), {layer_of(b, tile)(tile.cols)}};
  if (plan.options.second_b) product.b.push_back(layer_of(*plan.options.second_b, tile)(tile.cols));
  position_->multiply(product, [&](const Tile& part, const Fragment& accumulator) {
    profile("epilogue", [&] { site.call_back([&] { finish(part, accumulator); }); });
  });
}

Mainloop::Mainloop(const View& a, const View& b, const MainloopOptions& options, SourceLine at) {
  const CallSite site(at);
  form_ = make_form(MainloopPlan(a, b, options, site.line()));
}

const MainloopOptions& Mainloop::options() const { return form_->plan.options; }

std::array<int64_t, 2> Mainloop::tile() const {
  return {form_->plan.rows(), form_->plan.columns() / form_->plan.halves()};
}

TileScheduler Mainloop::dense_tiles(int group, SourceLine at) const {
  form_->check_kernel(at);
  const MainloopPlan& plan = form_->plan;
  const View& layered = plan.a.rank() == 3 ? plan.a : plan.b;
  return {{plan.a.size(-2), plan.b.size(-2)},
          tile(),
          {.cluster = *options().cluster, .group = group, .layers = layered.rank() == 3 ? layered.size(0) : 1},
          at};
}

void Mainloop::run(const Scheduler& tiles, const FinishTile& finish, SourceLine at) const {
  const CallSite site(at);
  const FinishTile on_own_lines = [&](const Tile& part, const Fragment& accumulator) {
    site.call_back([&] { finish(part, accumulator); });
  };
  for (const MainloopRole& each : roles()) {
    role(each.name, each.options, [&] {
      const MainloopWorker worker = start(each);
      tiles.for_each([&](const Tile& tile) { worker.multiply(tile, on_own_lines); });
    });
  }
}

void Mainloop::store(const Fragment& from, const View& to, SourceLine at) const {
  form_->check_kernel(at);
  form_->epilogue.store(from, to, at);
}

std::vector<MainloopRole> Mainloop::roles() const { return form_->roles(); }

MainloopWorker Mainloop::start(const MainloopRole& role, SourceLine at) const {
  const CallSite site(at);
  form_->check_kernel(at);
  const std::vector<MainloopRole> own = roles();
  const auto is_same = [&](const MainloopRole& each) {
    return each.loads == role.loads && each.finishes == role.finishes &&
           each.options.warps * kWarpThreads == role_threads();
  };
  if (std::ranges::none_of(own, is_same)) {
    const auto describe = [](const MainloopRole& each) { return format("'{}' of {}", each.name, each.options.warps); };
    fail(site.line(), "role '{}' has {} warps, and is none of this mainloop's, which are {}", role.name,
         role_threads() / kWarpThreads, join(own, " and ", describe));
  }
  MainloopWorker worker;
  worker.form_ = form_;
  worker.position_ = form_->start(role);
  return worker;
}

}  // namespace heddle
