#pragma once

// An operation's definition, and what is remembered of its runs.

#include <array>
#include <memory>
#include <shared_mutex>
#include <unordered_map>

#include "heddle/op/dispatcher.h"
#include "src/op/choices.h"

namespace heddle::detail {

/// A variant with its kernels.
struct Leaf {
  Variant variant;
  std::vector<std::shared_ptr<KernelSlot>> kernels;
  /// Whether its launches have been held against their kernels' signatures.
  mutable std::atomic<bool> is_checked = false;
};

/// Throws unless each launch passes what its kernel takes, and leaves the operation's inputs unwritten.
void check_launches(const Source& source, const OperationPlan& plan, const Variant& variant,
                    const std::vector<std::shared_ptr<KernelSlot>>& kernels);
/// Where the cache notes the configs of a `choose`, for a frozen cache to pick from.
std::string config_site(const Source& source, const Target& target, const Guard& choice);

/// A definition with its options settled, for one target. It grows a decision tree from the calls that it meets.
class Form {
 public:
  Form(std::shared_ptr<Source> source, const Target& target, Declaration declared)
      : source(std::move(source)),
        target(target),
        declared(std::move(declared)),
        choices(this->declared.plan, target) {}

  static Form& of(const Dispatcher& dispatcher) { return *dispatcher.form_; }

  /// The call's variant, with its nodes evaluated. While the cache is frozen, it prefers one whose kernels are there:
  /// for `device`, or with none, as artifacts.
  std::shared_ptr<const Leaf> select(OperationCall& call, const Device* device);
  /// The call's way through the definition, whatever is in the cache.
  Path follow(OperationCall& call);

  const std::shared_ptr<Source> source;
  const Target target;
  const Declaration declared;
  Choices choices;

 private:
  struct Tree {
    Decisions decisions;
    std::vector<std::shared_ptr<const Leaf>> leaves;
    /// The freeze, and the count of tunings, that it was grown under.
    std::pair<uint64_t, uint64_t> era;

    void insert(const Path& path, std::shared_ptr<const Leaf> leaf);
  };

  Path trace_within_cache(OperationCall& call, const Device* device);

  std::shared_mutex mutex_;
  /// The first serves while the cache is not frozen. The others are for artifacts, GPUs and simulators while it is.
  std::array<Tree, 4> trees_;
};

class Definition {
 public:
  explicit Definition(std::shared_ptr<Source> source);

  std::shared_ptr<Form> form(const std::optional<Target>& target, const Keys& given, const Tensors& inputs);
  const OperationOptions& options() const { return source_->options; }
  /// For the default keys; null if those do not do.
  const Declaration* usual() const { return usual_ ? &usual_->declared : nullptr; }

 private:
  std::shared_ptr<Form> make_form(const std::optional<Target>& target, const Keys& given, const Tensors& inputs);

  std::shared_ptr<Source> source_;
  std::shared_ptr<Form> usual_;
  std::shared_mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Form>> forms_;
};

/// Throws for an operation that was filled in by hand.
Definition& definition_of(const Operation& operation);

}  // namespace heddle::detail
