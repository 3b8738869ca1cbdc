#include "heddle/jit/autotune.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <mutex>
#include <optional>

#include "runtime/backend.h"
#include "runtime/support.h"
#include "src/codegen/assembler.h"
#include "src/jit/cached.h"
#include "src/jit/parallel.h"
#include "src/jit/timing.h"

namespace heddle::detail {

namespace {

std::string size_class(int64_t value) {
  return value <= 0 ? format("{}", value) : format("{}", std::bit_ceil(static_cast<uint64_t>(value)));
}

std::string size_class(const Argument& argument) {
  if (argument.kind == Argument::Kind::integer) return size_class(argument.integer);
  if (argument.kind != Argument::Kind::tensor) return "any";
  return join(argument.tensor->shape(), "x", [](int64_t extent) { return size_class(extent); });
}

/// All of a tensor's layout that may favour another config: the order of its dimensions in memory, which of them repeat
/// or leave gaps, and how far its address and rows are aligned, up to the widest access.
std::string layout_class(const Tensor& tensor) {
  std::vector<int> dims;
  uint64_t offsets = reinterpret_cast<uintptr_t>(tensor.data) | 16;
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.extents[dim] <= 1) continue;
    dims.push_back(dim);
    if (tensor.strides[dim] > 1) offsets |= tensor.strides[dim] * tensor.type.bits() / 8;
  }
  std::ranges::sort(dims, {}, [&](int dim) { return std::pair(tensor.strides[dim], dim); });
  std::string text = format("aligned to {}", offsets & -offsets);
  int64_t dense = 1;
  for (const int dim : dims) {
    const int64_t stride = tensor.strides[dim];
    text += format(" {}:{}", dim, size_class(divide_up(stride, dense)));
    if (stride > 0) dense = stride * tensor.extents[dim];
  }
  return text;
}

/// What a tuning may overwrite and must not: in-out tensors, and inputs that share memory with anything written.
class SavedInputs {
 public:
  SavedInputs(const Device& device, const std::vector<Argument>& arguments, const std::vector<const Plan*>& plans)
      : device_(device) {
    const auto has_access = [&](size_t index, bool writes) {
      return arguments[index].tensor && std::ranges::any_of(plans, [&](const Plan* plan) {
               return plan->parameters[index].access != (writes ? Access::in : Access::out);
             });
    };
    for (size_t read = 0; read < arguments.size(); ++read) {
      bool is_at_risk = false;
      for (size_t written = 0; has_access(read, false) && written < arguments.size(); ++written)
        is_at_risk |= has_access(written, true) && spans_meet(*arguments[read].tensor, *arguments[written].tensor);
      if (!is_at_risk) continue;
      const Tensor& tensor = *arguments[read].tensor;
      std::string& bytes = saved_.emplace_back(tensor.data, std::string(tensor.span_bytes(), '\0')).second;
      device.backend()->read(bytes.data(), tensor.data, bytes.size());
    }
  }

  void restore() const {
    for (const auto& [address, bytes] : saved_) device_.backend()->write(address, bytes.data(), bytes.size());
  }

  /// While another error is on its way to the caller, which no later one must replace.
  void restore_after_failure() const noexcept {
    // A write first waits for the device, and the first wait may only report the queued work's own failure.
    for (int attempt = 0; attempt < 2; ++attempt) {
      try {
        return restore();
      } catch (const std::exception&) {
        continue;
      }
    }
  }

 private:
  static bool spans_meet(const Tensor& a, const Tensor& b) {
    const auto start = [](const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data); };
    return std::max(start(a), start(b)) < std::min(start(a) + a.span_bytes(), start(b) + b.span_bytes());
  }

  const Device& device_;
  std::vector<std::pair<void*, std::string>> saved_;
};

class Tuner {
 public:
  Tuner(const Device& device, const std::vector<Argument>& arguments, const AutotuneOptions& options, SourceLine at)
      : device_(device), arguments_(arguments), options_(options), at_(at) {}

  Tuning run(size_t count, const std::function<Kernel(size_t)>& record) {
    if (count == 0) fail(at_, "there are no configs to tune");
    trials_.resize(count);
    kernels_.resize(count);
    loaded_.resize(count);
    for (size_t index = 0; index < count; ++index) admit(index, record);
    require_candidates();

    const std::string work = format("tune '{}' for {}", kernels_[candidates()[0]]->name(), shape_class());
    CompileStats stats;
    const size_t best = std::stoul(jit::cached({description(), work, at_}, stats, [&] {
      say(format("{} on {}", work, device_.name()));
      return std::to_string(search());
    }));
    if (!loaded_.at(best)) loaded_[best] = compile(*kernels_[best], device_, options_.compile);
    return {best, *loaded_[best], stats.cache_hit, trials_};
  }

 private:
  /// Records a config and checks the arguments against its plan, which takes no compile.
  void admit(size_t index, const std::function<Kernel(size_t)>& record) {
    try {
      kernels_[index] = record(index);
    } catch (const ResourceError& error) {
      trials_[index].skipped = error.what();
      return;
    }
    const Plan& plan = kernels_[index]->plan();
    for (int parameter = 0; parameter < std::ssize(plan.parameters); ++parameter) {
      if (!plan.is_symmetric(parameter)) continue;
      fail(
          "'{}' has the symmetric tensor '{}', so it cannot be tuned on one device: its peers would not launch in step",
          kernels_[index]->name(), plan.parameters[parameter].name);
    }
    const int sms = device_.target().sm_count;
    try {
      const Binding binding(kernels_[index]->name(), plan,
                            {device_.backend()->location, sms, std::max(1, sms / plan.cluster_size())},
                            options_.max_sms, arguments_);
      for (const Plan::TensorMap& map : plan.tensor_maps) binding.tensor_map(map);
    } catch (const Error& error) {
      trials_[index].skipped = error.what();
    }
  }

  std::vector<size_t> candidates() const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < trials_.size(); ++index) {
      if (trials_[index].skipped.empty()) indices.push_back(index);
    }
    return indices;
  }

  void require_candidates() const {
    if (!candidates().empty()) return;
    std::string reasons;
    for (size_t index = 0; index < trials_.size(); ++index)
      reasons += format("\nconfig {}: {}", index, trials_[index].skipped);
    fail(at_, "none of the {} configs can run these arguments on {}:{}", trials_.size(), device_.name(), reasons);
  }

  std::string shape_class() const {
    return "(" + join(arguments_, ", ", [](const Argument& each) { return size_class(each); }) + ")";
  }

  /// It lists the kernels that accept these arguments, so a remembered winner is always among them.
  std::string description() const {
    const auto layout_of = [&](const Argument& each) {
      if (!each.tensor) return std::string();
      const auto is_it = [&](const Argument& other) { return other.tensor && other.tensor->data == each.tensor->data; };
      return format("{} as {}", layout_class(*each.tensor),
                    std::ranges::find_if(arguments_, is_it) - arguments_.begin());
    };
    const std::optional<codegen::Assembler> assembler = codegen::find_assembler();
    return format(
        "tune {} {} {} {} {} {} {} {} {} {}", device_.name(), device_.target().sm_count, options_.max_sms,
        options_.compile.warnings_are_errors, options_.compile.watchdog_ms, assembler ? assembler->identity : "",
        static_cast<bool>(options_.measure), shape_class(), join(arguments_, ", ", layout_of),
        join(candidates(), " ", [&](size_t index) { return format("{}:{}", index, kernels_[index]->hash()); }));
  }

  size_t search() {
    compile_candidates();
    require_candidates();
    const std::vector<size_t> left = candidates();
    if (device_.is_simulated() && !options_.measure) return left[0];

    std::vector<const Plan*> plans;
    plans.reserve(left.size());
    for (const size_t index : left) plans.push_back(&kernels_[index]->plan());
    const SavedInputs inputs(device_, arguments_, plans);
    size_t best = 0;
    try {
      best = options_.measure ? measure(left, inputs) : race(left);
    } catch (...) {
      inputs.restore_after_failure();
      throw;
    }
    inputs.restore();

    for (size_t index = 0; index < trials_.size(); ++index) {
      const Trial& trial = trials_[index];
      say(trial.skipped.empty()
              ? format("config {}: {:.2f} us{}", index, trial.microseconds, index == best ? ", the best" : "")
              : format("config {}: skipped: {}", index, trial.skipped));
    }
    return best;
  }

  void compile_candidates() {
    const std::vector<size_t> wanted = candidates();
    CompileOptions options = options_.compile;
    options.stats = nullptr;
    std::mutex mutex;
    size_t done = 0;
    jit::for_each_in_parallel(wanted.size(), options.threads, [&](size_t position) {
      const size_t index = wanted[position];
      try {
        loaded_[index] = compile(*kernels_[index], device_, options);
      } catch (const ResourceError& error) {
        trials_[index].skipped = error.what();
      }
      const std::scoped_lock lock(mutex);
      say(format("compiled {} of {}", ++done, wanted.size()));
    });
  }

  size_t measure(const std::vector<size_t>& indices, const SavedInputs& inputs) {
    for (const size_t index : indices) {
      if (index != indices[0]) inputs.restore();
      trials_[index].microseconds = options_.measure(index, *loaded_[index]);
    }
    return std::ranges::min(indices, {}, [&](size_t index) { return trials_[index].microseconds; });
  }

  size_t race(const std::vector<size_t>& indices) {
    say(format("timing {} configs", indices.size()));
    std::vector<jit::Contender> contenders;
    contenders.reserve(indices.size());
    for (const size_t index : indices) {
      contenders.emplace_back([this, index](const Stream& stream, size_t) {
        loaded_[index]->launch({.stream = stream, .max_sms = options_.max_sms}, arguments_);
      });
    }
    const jit::Ranking ranking = jit::find_fastest(device_, contenders, 1);
    for (size_t place = 0; place < indices.size(); ++place)
      trials_[indices[place]].microseconds = ranking.seconds[place] * 1e6;
    return indices[ranking.best];
  }

  void say(const std::string& line) const {
    if (options_.progress) return options_.progress(line);
    if (isatty(STDERR_FILENO)) std::fprintf(stderr, "heddle: %s\n", line.c_str());
  }

  const Device& device_;
  const std::vector<Argument>& arguments_;
  const AutotuneOptions& options_;
  SourceLine at_;
  std::vector<Trial> trials_;
  std::vector<std::optional<Kernel>> kernels_;
  std::vector<std::optional<Executable>> loaded_;
};

}  // namespace

Tuning autotune_by_index(size_t count, const std::function<Kernel(size_t)>& record, const Device& device,
                         const std::vector<Argument>& arguments, const AutotuneOptions& options, SourceLine at) {
  return Tuner(device, arguments, options, at).run(count, record);
}

}  // namespace heddle::detail
