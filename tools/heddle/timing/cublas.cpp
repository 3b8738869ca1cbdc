// The few declarations that are needed stand here, so that building takes no cuBLAS headers.

#include "tools/heddle/timing/cublas.h"

#include <dlfcn.h>

#include <array>

#include "runtime/support.h"

namespace heddle::tool {

namespace {

constexpr int kCompute32F = 68, kReal32F = 0;
constexpr int kTransposeA = 3, kScaleA = 17, kScaleB = 18, kFastAccumulation = 25, kMaxWorkspace = 1;
constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace;
  std::array<int, 6> rest;
};

void* library() {
  static void* const handle = [] {
    void* found = nullptr;
    for (const char* name : {"libcublasLt.so.13", "libcublasLt.so.12", "/usr/local/cuda/lib64/libcublasLt.so"}) {
      if (!found) found = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    }
    return found;
  }();
  return handle;
}

/// The arguments' own types must be the function's.
template <class... Args>
int try_call(const char* name, Args... args) {
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(library(), name));
  return function ? function(args...) : -1;
}

template <class... Args>
void call(const char* name, Args... args) {
  if (const int status = try_call(name, args...)) detail::fail("{} failed with status {}", name, status);
}

template <class... Args>
std::shared_ptr<void> create(const char* maker, const char* destroyer, Args... args) {
  void* made = nullptr;
  call(maker, &made, args...);
  return {made, [destroyer](void* object) { try_call(destroyer, object); }};
}

std::shared_ptr<void> matrix(DType type, int64_t rows, int64_t columns) {
  const std::map<DType::Code, int> codes{
      {DType::kF32, kReal32F}, {DType::kF16, 2}, {DType::kBf16, 14}, {DType::kE4m3, 28}};
  return create("cublasLtMatrixLayoutCreate", "cublasLtMatrixLayoutDestroy", codes.at(type.code), rows, columns, rows);
}

template <class T>
void set(const std::shared_ptr<void>& product, int attribute, T value) {
  call("cublasLtMatmulDescSetAttribute", product.get(), attribute, &value, sizeof value);
}

struct PlainGemm {
  int64_t m = 0, n = 0, k = 0;
  DType input, output;
  /// For fp8: sum in the tensor cores alone, without adding partial sums into f32.
  bool fast_accumulation = false;
};

std::optional<PlainGemm> as_plain_gemm(const Problem& problem) {
  std::map<std::string, TensorSpec> matrices;
  for (const TensorSpec& spec : problem.specs) {
    const bool is_scale = (spec.name == "a_scale" || spec.name == "b_scale") && spec.shape.size() < 2;
    if (!is_scale && (spec.shape.size() != 2 || (spec.name != "a" && spec.name != "b" && spec.name != "c")))
      return std::nullopt;
    if (!is_scale) matrices[spec.name] = spec;
  }
  if (matrices.size() != 3 || problem.keys.text("activation", "none") != "none") return std::nullopt;
  const TensorSpec& a = matrices["a"];
  if (a.type != matrices["b"].type || (a.type != bf16 && a.type != f16 && a.type != e4m3)) return std::nullopt;
  return PlainGemm{a.shape[0], matrices["b"].shape[0], a.shape[1],
                   a.type,     matrices["c"].type,     problem.keys.flag("fast_accumulation", false)};
}

}  // namespace

Runner cublas(const Device& device, const Problem& problem) {
  const std::optional<PlainGemm> plain = as_plain_gemm(problem);
  if (!plain || !library()) return {};
  const PlainGemm& gemm = *plain;
  // cuBLAS is column-major, so it computes c^T = b * a^T.
  const auto handle = create("cublasLtCreate", "cublasLtDestroy");
  const auto product = create("cublasLtMatmulDescCreate", "cublasLtMatmulDescDestroy", kCompute32F, kReal32F);
  const auto preference = create("cublasLtMatmulPreferenceCreate", "cublasLtMatmulPreferenceDestroy");
  const auto left = matrix(gemm.input, gemm.k, gemm.n);
  const auto right = matrix(gemm.input, gemm.k, gemm.m);
  const auto result = matrix(gemm.output, gemm.n, gemm.m);
  const Buffer workspace = device.allocate(u8, {kWorkspaceBytes});
  set(product, kTransposeA, 1);
  if (gemm.input == e4m3) set(product, kFastAccumulation, static_cast<int8_t>(gemm.fast_accumulation));
  call("cublasLtMatmulPreferenceSetAttribute", preference.get(), kMaxWorkspace, &kWorkspaceBytes,
       sizeof kWorkspaceBytes);
  Heuristic choice{};
  int choices = 0;
  try_call("cublasLtMatmulAlgoGetHeuristic", handle.get(), product.get(), left.get(), right.get(), result.get(),
           result.get(), preference.get(), 1, &choice, &choices);
  if (choices == 0) return {};

  return [=](const Stream& stream, const Tensors& tensors) {
    const float one = 1;
    const float zero = 0;
    if (tensors.contains("a_scale")) set(product, kScaleB, tensors.at("a_scale").data);
    if (tensors.contains("b_scale")) set(product, kScaleA, tensors.at("b_scale").data);
    void* c = tensors.at("c").data;
    call("cublasLtMatmul", handle.get(), product.get(), &one, tensors.at("b").data, left.get(), tensors.at("a").data,
         right.get(), &zero, c, result.get(), c, result.get(), &choice.algorithm, workspace.data, kWorkspaceBytes,
         stream.handle());
  };
}

}  // namespace heddle::tool
