#include <algorithm>
#include <new>

#include "heddle/c.h"
#include "heddle/runtime.h"
#include "runtime/dtype_names.h"
#include "runtime/operation_call.h"
#include "runtime/support.h"

using namespace heddle;
using namespace heddle::detail;

struct heddle_bundle {
  Bundle bundle;
  std::string signature;
};

struct heddle_function {
  LoadedBundle loaded;
};

namespace {

static_assert(HEDDLE_MAX_RANK == Tensor::kMaxRank);

/// Of a fixed size, so that keeping a message cannot itself fail.
thread_local std::array<char, 4096> last_error{};

heddle_status failed(heddle_status status, const char* message) {
  last_error[std::string_view(message).copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

/// Runs `work`. An `Error` of no more particular kind gives `usual`.
template <class Work>
heddle_status guarded(heddle_status usual, const Work& work) noexcept {
  try {
    work();
    return HEDDLE_OK;
  } catch (const RangeError& error) {
    return failed(HEDDLE_OUT_OF_RANGE, error.what());
  } catch (const Error& error) {
    return failed(usual, error.what());
  } catch (const std::bad_alloc&) {
    return failed(HEDDLE_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return failed(HEDDLE_INTERNAL_ERROR, error.what());
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (!pointer) fail("'{}' is a null pointer", name);
  return *pointer;
}

class Arguments {
 public:
  Arguments(const heddle_argument* arguments, size_t count) : count_(count) {
    if (count > kMaxArguments) fail("got {} arguments; no operation takes more than {}", count, kMaxArguments);
    if (count > 0) given(arguments, "arguments");
    for (size_t index = 0; index < count; ++index) {
      const heddle_argument& argument = arguments[index];
      Argument& converted = arguments_.items[index];
      if (argument.kind == HEDDLE_INTEGER) {
        converted = argument.integer;
      } else if (argument.kind == HEDDLE_REAL) {
        converted = argument.real;
      } else if (argument.kind == HEDDLE_TENSOR && argument.tensor) {
        converted = *new (&tensors_.items[index]) Tensor(from_dlpack(*argument.tensor));
      } else {
        fail("argument {} has no tensor, and its kind is neither HEDDLE_INTEGER nor HEDDLE_REAL", index);
      }
    }
  }

  std::span<const Argument> list() const { return {arguments_.items.data(), count_}; }

 private:
  size_t count_;
  Uninitialized<Argument, kMaxArguments> arguments_;
  Uninitialized<Tensor, kMaxArguments> tensors_;
};

LaunchOptions convert(const heddle_launch_options* options) {
  if (!options) return {};
  return {static_cast<CUstream_st*>(options->stream), options->max_sms, options->scratch, options->scratch_bytes};
}

template <class Read>
heddle_status open(heddle_bundle** result, const Read& read) {
  return guarded(HEDDLE_BAD_BUNDLE, [&] {
    given(result, "bundle") = nullptr;
    const Bundle bundle = read();
    *result = new heddle_bundle{bundle, to_string(bundle.plan())};
  });
}

const Plan::Parameter& parameter_at(const heddle_bundle* bundle, size_t index) {
  const std::vector<Plan::Parameter>& parameters = given(bundle, "bundle").bundle.plan().signature.parameters;
  if (index >= parameters.size()) fail("there is no parameter {} in {}", index, bundle->signature);
  return parameters[index];
}

}  // namespace

const char* heddle_last_error(void) { return last_error.data(); }
const char* heddle_version(void) { return HEDDLE_VERSION; }

heddle_status heddle_bundle_from_file(const char* path, heddle_bundle** bundle) {
  return open(bundle, [&] { return Bundle::from_file(&given(path, "path")); });
}

heddle_status heddle_bundle_from_bytes(const void* bytes, size_t size, heddle_bundle** bundle) {
  return open(bundle, [&] {
    return Bundle::from_bytes(std::string_view(&given(static_cast<const char*>(bytes), "bytes"), size));
  });
}

void heddle_bundle_free(heddle_bundle* bundle) { delete bundle; }

const char* heddle_bundle_signature(const heddle_bundle* bundle) { return bundle ? bundle->signature.c_str() : ""; }

size_t heddle_bundle_parameter_count(const heddle_bundle* bundle) {
  return bundle ? bundle->bundle.plan().signature.parameters.size() : 0;
}

heddle_status heddle_bundle_parameter(const heddle_bundle* bundle, size_t index, heddle_parameter* parameter) {
  return guarded(HEDDLE_ERROR, [&] {
    const Plan::Parameter& found = parameter_at(bundle, index);
    given(parameter, "parameter") = {
        found.name.c_str(),
        found.is_tensor ? static_cast<heddle_parameter_kind>(found.access) : HEDDLE_SCALAR,
        {static_cast<uint8_t>(dlpack_code(found.type)), static_cast<uint8_t>(found.type.bits()), 1}};
  });
}

heddle_status heddle_bundle_output_shape(const heddle_bundle* bundle, const heddle_argument* inputs, size_t count,
                                         int sm_count, size_t index, int64_t shape[HEDDLE_MAX_RANK], int* rank) {
  return guarded(HEDDLE_ERROR, [&] {
    if (!is_output(parameter_at(bundle, index))) fail("parameter {} of {} is not an output", index, bundle->signature);
    const Arguments arguments(inputs, count);
    const Tensor output =
        OperationCall(bundle->bundle.plan(), arguments.list(), sm_count, OperationCall::Outputs::left_out)
            .output(static_cast<int>(index));
    given(rank, "rank") = output.rank;
    std::copy_n(output.extents.begin(), output.rank, &given(shape, "shape"));
  });
}

heddle_status heddle_function_load(const heddle_bundle* bundle, int gpu, heddle_function** function) {
  return guarded(bundle && function ? HEDDLE_BAD_DEVICE : HEDDLE_ERROR, [&] {
    given(function, "function") = nullptr;
    const Bundle& source = given(bundle, "bundle").bundle;
    *function = new heddle_function{load(source, open_gpu(gpu))};
  });
}

void heddle_function_free(heddle_function* function) { delete function; }

heddle_status heddle_function_launch(const heddle_function* function, const heddle_argument* arguments, size_t count,
                                     const heddle_launch_options* options) {
  return guarded(HEDDLE_ERROR, [&] {
    given(function, "function").loaded.launch(convert(options), Arguments(arguments, count).list());
  });
}

heddle_status heddle_function_scratch_bytes(const heddle_function* function, const heddle_argument* arguments,
                                            size_t count, const heddle_launch_options* options, int64_t* bytes) {
  return guarded(HEDDLE_ERROR, [&] {
    given(bytes, "bytes") =
        given(function, "function").loaded.scratch_bytes(convert(options), Arguments(arguments, count).list());
  });
}
