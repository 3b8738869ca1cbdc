#include "heddle/op/tune.h"

#include <algorithm>
#include <deque>

#include "runtime/backend.h"
#include "runtime/support.h"
#include "src/jit/parallel.h"
#include "src/jit/timing.h"
#include "src/op/definition.h"

namespace heddle {

using namespace detail;

namespace {

/// Copies of a call's tensors, with their strides and alignment, and enough of them that L2 holds none for long.
class RotatingArguments {
 public:
  RotatingArguments(const Device& device, std::span<const Argument> given) {
    int64_t bytes = 0;
    for (const Argument& each : given) bytes += each.tensor ? each.tensor->span_bytes() : 0;
    sets.assign(jit::sets_beyond_l2(bytes), {given.begin(), given.end()});
    for (size_t index = 0; index < given.size(); ++index) {
      if (given[index].tensor && given[index].tensor->size() > 0) copy(device, *given[index].tensor, index);
    }
  }

  std::vector<std::vector<Argument>> sets;

 private:
  void copy(const Device& device, const Tensor& tensor, size_t index) {
    std::string contents(tensor.span_bytes(), '\0');
    device.backend()->read(contents.data(), tensor.data, contents.size());
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) % kTemporaryAlignment);
    for (std::vector<Argument>& set : sets) {
      Tensor& made = tensors_.emplace_back(tensor);
      made.data =
          static_cast<char*>(memory_.emplace_back(device.allocate(u8, {offset + tensor.span_bytes()})).data) + offset;
      device.backend()->write(made.data, contents.data(), contents.size());
      set[index] = made;
    }
  }

  std::deque<Buffer> memory_;
  std::deque<Tensor> tensors_;
};

class OperationTuner {
 public:
  OperationTuner(Form& form, const Device& device, std::span<const Argument> arguments, const TuneOptions& options)
      : form_(form), device_(device), arguments_(arguments), options_(options), launch_{.max_sms = options.max_sms} {}

  /// The call's choice of that number, or nothing if it has no more.
  std::optional<TunedChoice> tune(size_t choice) {
    std::optional<TunedChoice> result;
    follow(choice, [&](Path& path, const Chooser& chooser) {
      const Shape& sizes = path.guards.back().values;
      result = {sizes, form_.choices.pick(path, chooser)};
      if (chooser.candidates && (options_.again || !form_.choices.tuned(path, chooser).contains(sizes))) {
        result->configs = {result->best};
        for (const std::string& config : chooser.candidates(sizes)) {
          if (std::ranges::count(result->configs, config) == 0) result->configs.push_back(config);
        }
        result->best = result->configs[fastest(choice, *result)];
        form_.choices.keep_tuning(path, chooser, result->best);
      }
      return result->best;
    });
    return result;
  }

 private:
  using Pick = std::function<std::string(Path&, const Chooser&)>;

  OperationCall call_on(std::span<const Argument> arguments) const {
    return {form_.declared.plan, arguments, usable_sms(device_.target(), launch_)};
  }

  /// The call's way through the definition, where `pick` settles one of its choices.
  Path follow(size_t choice, const Pick& pick) {
    OperationCall call = call_on(arguments_);
    size_t met = 0;
    return trace(*form_.source, form_.target, form_.declared, call, {.pick = [&](Path& path, const Chooser& chooser) {
      return met++ == choice ? pick(path, chooser) : form_.choices.pick(path, chooser);
    }});
  }

  size_t fastest(size_t choice, TunedChoice& tuned) {
    const size_t count = tuned.configs.size();
    tuned.trials.resize(count);
    std::vector<Path> paths(count);
    jit::for_each_in_parallel(count, 0, [&](size_t index) {
      try {
        paths[index] = follow(choice, [&](Path&, const Chooser&) { return tuned.configs[index]; });
        for (const auto& slot : paths[index].kernels) compile(slot->kernel(), device_);
      } catch (const ResourceError& error) {
        if (index == 0) throw;
        tuned.trials[index].skipped = error.what();
      }
    });
    std::vector<size_t> left;
    for (size_t index = 0; index < count; ++index) {
      if (tuned.trials[index].skipped.empty()) left.push_back(index);
    }
    if (options_.measure) {
      for (const size_t index : left) tuned.trials[index].microseconds = options_.measure(tuned.configs[index]);
      return std::ranges::min(left, {}, [&](size_t index) { return tuned.trials[index].microseconds; });
    }
    const RotatingArguments copies(device_, arguments_);
    std::vector<jit::Contender> contenders;
    contenders.reserve(left.size());
    for (const size_t index : left) contenders.push_back(contender(paths[index], copies));
    const jit::Ranking ranking = jit::find_fastest(device_, contenders, copies.sets.size());
    for (size_t place = 0; place < left.size(); ++place)
      tuned.trials[left[place]].microseconds = ranking.seconds[place] * 1e6;
    return left[ranking.best];
  }

  jit::Contender contender(const Path& path, const RotatingArguments& copies) const {
    const OperationCall::Kernels kernels = [&](int32_t kernel) -> const Executable& {
      return path.kernels[kernel]->on_gpu(device_);
    };
    OperationCall first = call_on(arguments_);
    first.restart();
    first.evaluate(path.nodes);
    const Buffer scratch = device_.allocate(u8, {first.scratch_bytes(path.variant, launch_, kernels)});
    return [this, &path, &copies, kernels, scratch](const Stream& stream, size_t set) {
      OperationCall call = call_on(copies.sets[set]);
      call.restart();
      call.evaluate(path.nodes);
      LaunchOptions options = launch_;
      options.stream = stream;
      options.scratch = scratch.data;
      options.scratch_bytes = scratch.size();
      call.launch(path.variant, device_, options, kernels);
    };
  }

  Form& form_;
  const Device& device_;
  std::span<const Argument> arguments_;
  const TuneOptions& options_;
  const LaunchOptions launch_;
};

}  // namespace

std::vector<TunedChoice> tune(const Dispatcher& dispatcher, const Device& device, std::span<const Argument> arguments,
                              const TuneOptions& options) {
  const OperationPlan& plan = dispatcher.plan();
  if (std::ranges::any_of(plan.rules, &ArgumentRule::symmetric))
    fail("{} spans devices, so it cannot be tuned on one: its peers would not launch in step", plan.name);
  if (device.is_simulated() && !options.measure)
    fail("tuning {} needs a GPU, since the simulator has no time", plan.name);
  OperationTuner tuner(Form::of(dispatcher), device, arguments, options);
  std::vector<TunedChoice> choices;
  while (std::optional<TunedChoice> next = tuner.tune(choices.size())) choices.push_back(std::move(*next));
  return choices;
}

std::vector<TunedChoice> tune(const Operation& operation, const Device& device, const Tensors& tensors,
                              const Keys& keys, const TuneOptions& options) {
  const Dispatcher dispatcher(operation, device.target(), keys, tensors);
  return tune(dispatcher, device, dispatcher.arrange(tensors), options);
}

}  // namespace heddle
