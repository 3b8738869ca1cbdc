// mbarriers and fences.

#include "src/ir/table/table.h"

namespace heddle::ir {

namespace {

Instruction on_hopper(std::string ptx, std::vector<DType> operands, Effect effect) {
  return {.ptx = std::move(ptx),
          .operands = std::move(operands),
          .effect = effect,
          .needs = Needs::sm_90,
          .ptx_version = 80};
}

/// An arrive or a wait at block scope needs no modifier, and is the cheap form.
std::string barrier_scope(const char* order, int64_t scope) {
  return *pick(scope, {"", "cluster"}) ? format(".{}.cluster", order) : "";
}

std::vector<Family> barrier_families() {
  return {
      // address, arrivals
      {"mbarrier.init",
       [](const Attributes&) {
         return on_hopper("mbarrier.init.shared::cta.b64 [$0], $1;", {i32, i32}, Effect::ordered);
       }},
      // {Space, Scope}: address
      {"mbarrier.arrive",
       [](const Attributes& a) {
         return on_hopper(
             format("mbarrier.arrive{}.{}.b64 _, [$0];", barrier_scope("release", a.at(1)), space_word(a.at(0))), {i32},
             Effect::arrive);
       }},
      // {Space, Scope}: address, bytes
      {"mbarrier.arrive_expect",
       [](const Attributes& a) {
         return on_hopper(format("mbarrier.arrive.expect_tx{}.{}.b64 _, [$0], $1;", barrier_scope("release", a.at(1)),
                                 space_word(a.at(0))),
                          {i32, i32}, Effect::arrive);
       }},
      // {Space}: address, bytes
      {"mbarrier.expect",
       [](const Attributes& a) {
         return on_hopper(format("mbarrier.expect_tx.{}.b64 [$0], $1;", space_word(a.at(0))), {i32, i32},
                          Effect::arrive);
       }},
      // {Scope}: address, parity
      {"mbarrier.wait",
       [](const Attributes& a) {
         return on_hopper(format("{{ .reg .pred ready; again: mbarrier.try_wait.parity{}.shared::cta.b64 ready, [$0], "
                                 "$1; @!ready bra again; }}",
                                 barrier_scope("acquire", a.at(0))),
                          {i32, i32}, Effect::wait);
       }},
      // {Scope}: address, parity
      {"mbarrier.try_wait",
       [](const Attributes& a) {
         Instruction test = on_hopper(
             format("mbarrier.try_wait.parity{}.shared::cta.b64 $0, [$1], $2;", barrier_scope("acquire", a.at(0))),
             {i32, i32}, Effect::ordered);
         test.results = {boolean};
         return test;
       }},

      {"fence.mbarrier_init",
       [](const Attributes&) { return on_hopper("fence.mbarrier_init.release.cluster;", {}, Effect::fence); }},
      // {Space}
      {"fence.proxy_async",
       [](const Attributes& a) {
         return on_hopper(format("fence.proxy.async.{};", space_word(a.at(0))), {}, Effect::fence);
       }},
      // {Order, Scope}
      {"fence",
       [](const Attributes& a) -> Instruction {
         const bool cluster = static_cast<Scope>(a.at(1)) == Scope::cluster;
         return {.ptx = format("fence.{}.{};", static_cast<Order>(a.at(0)) == Order::seq_cst ? "sc" : "acq_rel",
                               scope_word(a.at(1))),
                 .effect = Effect::fence,
                 .needs = cluster ? Needs::sm_90 : Needs::sm_80,
                 .ptx_version = cluster ? 78 : 70};
       }},
  };
}

const TablePart kPart(barrier_families);

}  // namespace
}  // namespace heddle::ir
