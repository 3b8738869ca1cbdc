// Following one call through a definition: its guards, its temporaries and its launches.

#include "src/op/tracer.h"

#include <atomic>

#include "runtime/support.h"

namespace heddle::detail {

namespace {

/// Ends a run early. It is no `std::exception`, so that a definition's own handlers let it pass.
struct Stop {};

uint64_t new_run() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

Decision Path::decision(size_t guard) const {
  const Guard& met = guards[guard];
  const auto first = static_cast<ptrdiff_t>(guard == 0 ? 0 : guards[guard - 1].node_count);
  return {.nodes = {nodes.begin() + first, nodes.begin() + static_cast<ptrdiff_t>(met.node_count)},
          .tested = met.tested[0],
          .refusal = met.kind == Guard::Kind::requirement ? met.text : "",
          .shown = met.shown};
}

Path trace(Source& source, const Target& target, const Declaration& declared, OperationCall& call,
           const Steering& steering) {
  Path path;
  call.restart();
  try {
    Tracer(source, target, declared, call, steering, path).run();
  } catch (const Stop&) {
    return path;
  }
  const auto first = static_cast<ptrdiff_t>(path.guards.empty() ? 0 : path.guards.back().node_count);
  path.variant.nodes.assign(path.nodes.begin() + first, path.nodes.end());
  return path;
}

Tracer::Tracer(Source& source, const Target& target, const Keys& given, const Tensors& inputs, Declaration& result)
    : source_(source),
      target_(target),
      run_(new_run()),
      declared_(result),
      declaring_(&result),
      given_(&given),
      inputs_(&inputs) {}

Tracer::Tracer(Source& source, const Target& target, const Declaration& declared, OperationCall& call,
               const Steering& steering, Path& result)
    : source_(source),
      target_(target),
      run_(new_run()),
      declared_(declared),
      call_(&call),
      steering_(&steering),
      path_(&result) {}

void Tracer::run() {
  if (source_.record) return launch_exported_kernel();
  OperationSignature signature(*this);
  source_.body(signature);
  if (declaring_) finish_declaration();
}

void Tracer::on_call(const std::function<void()>& body) {
  if (!call_) return;
  ++call_depth_;
  body();
  --call_depth_;
}

Plan::Ref Tracer::evaluated(const SizeExpr& expression, SourceLine at) {
  const Plan::Ref ref = nodes_.add(expression, at);
  const std::span<const Plan::Node> fresh = std::span(nodes_.nodes()).subspan(path_->nodes.size());
  const Plan& signature = declared_.plan.signature;
  for (const Plan::Node& node : fresh) {
    const bool is_known = node.op == Plan::Op::dim
                              ? within(node.a, signature.dims.size())
                              : node.op < Plan::Op::data || node.op > Plan::Op::scalar ||
                                    (within(node.a, signature.parameters.size()) &&
                                     signature.parameters[node.a].is_tensor == (node.op != Plan::Op::scalar));
    if (!is_known) fail(at, "this size belongs to another operation's definition");
  }
  call_->evaluate(fresh);
  path_->nodes.insert(path_->nodes.end(), fresh.begin(), fresh.end());
  return ref;
}

Guard& Tracer::add_guard(Guard::Kind kind, const std::vector<SizeExpr>& tested, SourceLine at) {
  Guard guard{.kind = kind, .at = at, .launch_count = path_->kernels.size()};
  for (const SizeExpr& expression : tested)
    guard.values.push_back((*call_)[guard.tested.emplace_back(evaluated(expression, at))]);
  guard.node_count = path_->nodes.size();
  return path_->guards.emplace_back(std::move(guard));
}

void Tracer::stop_if_asked() const {
  if (path_->guards.size() > steering_->last_guard) throw Stop();  // NOLINT(bugprone-std-exception-baseclass)
}

void Tracer::require(const SizeExpr& condition, const std::string& message, const SizeExpr& shown, SourceLine at) {
  if (!call_ || condition.constant().value_or(0) != 0) return;
  const Plan::Ref shown_ref = evaluated(shown, at);
  Guard& guard = add_guard(Guard::Kind::requirement, {condition != 0}, at);
  guard.text = message.empty() ? format("the requirement at {} does not hold", at) : message;
  guard.shown = shown_ref;
  stop_if_asked();
  if (guard.values[0] == 0) call_->refuse(path_->decision(path_->guards.size() - 1));
}

int64_t Tracer::value(const SizeExpr& expression, SourceLine at) {
  if (call_depth_ == 0) fail(at, "only a call has values; move this `value` into a body of `on_call` or `when`");
  if (const std::optional<int64_t> constant = expression.constant()) return *constant;
  const int64_t result = add_guard(Guard::Kind::value, {expression}, at).values[0];
  stop_if_asked();
  return result;
}

std::string Tracer::choose(const std::vector<SizeExpr>& sizes, const Chooser& chooser, SourceLine at) {
  if (call_depth_ == 0) fail(at, "only a call has sizes; move this `choose` into a body of `on_call` or `when`");
  if (sizes.empty() || !chooser.best || !chooser.cost)
    fail(at, "`choose` needs sizes, and a chooser with `best` and `cost`");
  Guard& guard = add_guard(Guard::Kind::choice, sizes, at);
  guard.text = steering_->pick ? steering_->pick(*path_, chooser) : chooser.best(guard.values);
  stop_if_asked();
  return guard.text;
}

TensorExpr Tracer::temporary(DType type, const std::vector<SizeExpr>& extents, const TemporaryOptions& options,
                             SourceLine at) {
  if (extents.size() > Tensor::kMaxRank)
    fail(at, "the temporary has {} dimensions; the limit is {}", extents.size(), Tensor::kMaxRank);
  TensorExpr made;
  made.source_ = std::make_shared<const TensorSource>(TensorSource{.run = run_,
                                                                   .name = format("the temporary of line {}", at.line),
                                                                   .type = type,
                                                                   .extents = extents,
                                                                   .zeroed = options.zeroed});
  made.type_ = type;
  made.extents_ = extents;
  made.strides_.assign(extents.size(), 1);
  for (int dim = made.rank() - 2; dim >= 0; --dim) made.strides_[dim] = made.strides_[dim + 1] * extents[dim + 1];
  return made;
}

StoredOperand Tracer::pass(const TensorExpr& tensor, SourceLine at) {
  const TensorSource& source = *tensor.source_;
  if (source.run != run_)
    fail(at, "'{}' belongs to another run of a definition; keep no tensor between runs", source.name);
  if (source.parameter != Plan::kNone && tensor.is_whole_) return {.index = source.parameter};
  require(tensor.is_inside_, format("a slice of '{}' does not lie inside it, on whole bytes", source.name), 0, at);
  StoredOperand passed{.kind = StoredOperand::Kind::argument_view,
                       .index = source.parameter,
                       .type = tensor.type_,
                       .offset_bytes = evaluated(tensor.offset_bytes_, at)};
  for (const SizeExpr& extent : tensor.extents_) passed.extents.push_back(evaluated(extent, at));
  for (const SizeExpr& stride : tensor.strides_) passed.strides.push_back(evaluated(stride, at));
  if (source.parameter != Plan::kNone) return passed;

  std::vector<Temporary>& temporaries = path_->variant.temporaries;
  const auto [entry, is_new] = temporaries_.try_emplace(tensor.source_, static_cast<int32_t>(temporaries.size()));
  if (is_new) {
    if (temporaries.size() == kMaxViews) fail(at, "a call has more than {} temporaries, which is the limit", kMaxViews);
    Temporary temporary{.name = source.name, .type = source.type, .zeroed = source.zeroed};
    for (const SizeExpr& extent : source.extents) temporary.extents.push_back(evaluated(extent, at));
    temporaries.push_back(std::move(temporary));
  }
  passed.kind = StoredOperand::Kind::temporary_view;
  passed.index = entry->second;
  return passed;
}

StoredOperand Tracer::pass(const ScalarExpr& scalar, SourceLine at) {
  if (scalar.integer_) return {.kind = StoredOperand::Kind::integer, .index = evaluated(*scalar.integer_, at)};
  if (scalar.real_) return {.kind = StoredOperand::Kind::real, .real = *scalar.real_};
  if (!within(scalar.parameter_, parameter_count_)) fail(at, "this scalar belongs to another operation's definition");
  return {.index = scalar.parameter_};
}

void Tracer::launch(const KernelRecipe& kernel, const std::vector<LaunchOperand>& operands, SourceLine at) {
  if (!call_) return;
  if (at.line == 0) at = source_.at;
  Launch launch{.kernel = static_cast<int32_t>(path_->kernels.size())};
  int views = 0;
  for (const LaunchOperand& operand : operands) {
    StoredOperand& passed = launch.arguments.emplace_back();
    if (const auto* tensor = std::get_if<TensorExpr>(&operand.value_)) {
      passed = pass(*tensor, at);
      views += passed.kind != StoredOperand::Kind::argument;
    } else if (const auto* scalar = std::get_if<ScalarExpr>(&operand.value_)) {
      passed = pass(*scalar, at);
    } else if (const auto* integer = std::get_if<SizeExpr>(&operand.value_)) {
      passed = {.kind = StoredOperand::Kind::integer, .index = evaluated(*integer, at)};
    } else {
      passed = {.kind = StoredOperand::Kind::real, .real = std::get<double>(operand.value_)};
    }
  }
  if (operands.size() > kMaxArguments || views > kMaxViews)
    fail(at, "a launch takes at most {} arguments, of which {} may be views or temporaries", kMaxArguments, kMaxViews);
  path_->variant.launches.push_back(std::move(launch));
  path_->kernels.push_back(source_.kernels.find(target_, kernel.recipe_, kernel.kernel_));
}

}  // namespace heddle::detail
