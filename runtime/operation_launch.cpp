// Launching the variant that a call of an operation has chosen.

#include <algorithm>

#include "runtime/backend.h"
#include "runtime/operation_call.h"
#include "runtime/support.h"

namespace heddle::detail {

OperationCall::LaunchArguments::LaunchArguments(const OperationCall& call, const Launch& launch,
                                                std::span<char* const> temporaries, int location) {
  using Kind = StoredOperand::Kind;
  Tensor* next_view = views_.items.data();
  for (const StoredOperand& passed : launch.arguments) {
    Argument& argument = arguments_.items[count_++];
    if (passed.kind == Kind::argument) {
      argument = call.arguments_.items[passed.index];
    } else if (passed.kind == Kind::integer) {
      argument = call[passed.index];
    } else if (passed.kind == Kind::real) {
      argument = passed.real;
    } else {
      const Tensor* whole = passed.kind == Kind::argument_view ? call.arguments_.items[passed.index].tensor : nullptr;
      const auto start = reinterpret_cast<uintptr_t>(whole ? whole->data : temporaries[passed.index]);
      Tensor& view = *next_view++;
      view.data = reinterpret_cast<void*>(start + call[passed.offset_bytes]);
      view.type = passed.type;
      view.rank = static_cast<int>(passed.extents.size());
      view.device = whole ? whole->device : location;
      view.peers = whole ? whole->peers : nullptr;
      for (int dim = 0; dim < view.rank; ++dim) {
        view.extents[dim] = call[passed.extents[dim]];
        view.strides[dim] = call[passed.strides[dim]];
      }
      argument = view;
    }
  }
}

OperationCall::Placement OperationCall::place_temporaries(const Variant& variant) const {
  Placement placement;
  for (const bool zeroed : {true, false}) {
    for (size_t index = 0; index < variant.temporaries.size(); ++index) {
      const Temporary& temporary = variant.temporaries[index];
      if (temporary.zeroed != zeroed) continue;
      std::array<int64_t, Tensor::kMaxRank> extents;
      std::ranges::transform(temporary.extents, extents.begin(), [&](Plan::Ref ref) { return values_[ref]; });
      const int64_t bytes =
          divide_up(element_count({extents.data(), temporary.extents.size()}) * temporary.type.bits(), 8);
      if (bytes > INT64_MAX / 2 / kMaxViews) fail("{}: the temporary '{}' is too large", plan_.name, temporary.name);
      placement.offsets[index] = placement.bytes;
      placement.bytes += round_up(bytes, kTemporaryAlignment);
    }
    if (zeroed) placement.zeroed_bytes = placement.bytes;
  }
  return placement;
}

int64_t OperationCall::scratch_bytes(const Variant& variant, const LaunchOptions& options,
                                     const Kernels& kernels) const {
  // A kernel's checks look at an address only to see that it is there and aligned.
  std::array<char*, kMaxViews> anywhere;
  anywhere.fill(reinterpret_cast<char*>(kTemporaryAlignment));
  int64_t most = 0;
  for (const Launch& launch : variant.launches) {
    const LaunchArguments arguments(*this, launch, anywhere, Tensor::kUnknown);
    most = std::max(most, kernels(launch.kernel).scratch_bytes(options, arguments.list()));
  }
  return place_temporaries(variant).bytes + most;
}

void OperationCall::launch(const Variant& variant, const Device& device, const LaunchOptions& options,
                           const Kernels& kernels) const {
  if (variant.launches.size() == 1 && variant.temporaries.empty()) {
    const LaunchArguments arguments(*this, variant.launches[0], {}, Tensor::kUnknown);
    return kernels(variant.launches[0].kernel).launch(options, arguments.list());
  }
  // This also has every kernel check its arguments, so that a mistake leaves no tensor half written.
  check_scratch(plan_.name, options, scratch_bytes(variant, options, kernels));
  const Placement placement = place_temporaries(variant);
  Backend& backend = *device.backend();
  const auto work = [&](void* block) {
    launch_all(variant, placement, static_cast<char*>(block), backend.location, options, kernels);
  };
  if (placement.bytes == 0) return work(nullptr);
  backend.with_scratch(options, placement.bytes, placement.zeroed_bytes, std::cref(work));
}

void OperationCall::launch_all(const Variant& variant, const Placement& placement, char* block, int location,
                               const LaunchOptions& options, const Kernels& kernels) const {
  std::array<char*, kMaxViews> temporaries;
  for (size_t index = 0; index < variant.temporaries.size(); ++index)
    temporaries[index] = block ? block + placement.offsets[index] : nullptr;
  LaunchOptions rest = options;
  if (options.scratch) {
    rest.scratch = static_cast<char*>(options.scratch) + placement.bytes;
    rest.scratch_bytes -= placement.bytes;
  }
  for (const Launch& launch : variant.launches)
    kernels(launch.kernel).launch(rest, LaunchArguments(*this, launch, temporaries, location).list());
}

}  // namespace heddle::detail
