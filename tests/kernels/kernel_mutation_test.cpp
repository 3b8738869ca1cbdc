#include "heddle/kernels/attention.h"
#include "heddle/kernels/gemm.h"
#include "heddle/kernels/rows.h"
#include "tests/support/mutation.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

using MakeCall = std::function<Call(const std::vector<Tensor>&)>;

/// Mutates the kernel of a call on zeroed tensors, with `sms` SMs so that each block takes several tiles.
int check_call(const std::vector<std::pair<DType, Shape>>& specs, int sms, const MakeCall& make,
               const std::vector<Excuse>& excuses = {}) {
  std::vector<Tensor> shapes;
  for (const auto& [type, shape] : specs) shapes.emplace_back(nullptr, type, shape);
  const Launcher launcher = [&](const Executable& kernel, const Device& gpu) {
    std::vector<Buffer> buffers;
    for (const auto& [type, shape] : specs) buffers.emplace_back(gpu.allocate(type, shape)).fill_bytes(0);
    rewrite_early(gpu, buffers[0]);
    const Call call = make({buffers.begin(), buffers.end()});
    kernel.launch({.max_sms = sms}, call.launch_arguments());
  };
  return check_mutants(make(shapes).record(), launcher, excuses);
}

Excuse consumers_wait(const std::string& role) {
  return {"launch.wait in " + role, 1, "the consumers learn of the producer's wait through a full barrier"};
}

int check_gemm(const char* config, DType type, int64_t m, int64_t n, int64_t k, int sms) {
  INFO(config);
  const auto make = [&](const std::vector<Tensor>& t) {
    return gemm_call({}, t[0], t[1], t[2], {.config = parse_gemm_config(config)});
  };
  return check_call({{type, {m, k}}, {type, {n, k}}, {bf16, {m, n}}}, sms, make, {consumers_wait("multiply")});
}

}  // namespace

TEST_CASE("gemm needs each of its fences, waits, arrives and barriers") {
  CHECK(check_gemm("64x32,ping_pong,stages=2", bf16, 64, 192, 192, 1) > 10);
  CHECK(check_gemm("64x16,splits=2,swapped,stages=2", bf16, 16, 192, 384, 2) > 10);
  CHECK(check_gemm("64x32,cluster=2x1,stages=2", e4m3, 128, 96, 384, 2) > 10);
}

TEST_CASE("block scales and the matrix-vector form need each of their waits, arrives and barriers") {
  const char* waited = "the consumers wait for every copy, and so keep the block alive";
  const auto scaled = [](const std::vector<Tensor>& t) {
    return gemm_call({}, t[0], t[1], t[2],
                     {.a_scale = t[3], .b_scale = t[4], .config = parse_gemm_config("64x32,stages=2")});
  };
  CHECK(check_call({{e4m3, {64, 1152}}, {e4m3, {96, 1152}}, {bf16, {64, 96}}, {f32, {64, 9}}, {f32, {1, 9}}}, 1, scaled,
                   {consumers_wait("multiply"),
                    {"cp_async.commit in load", 1, waited},
                    {"cp_async.wait in load", 1, waited}}) > 10);
  const auto matvec = [](const std::vector<Tensor>& t) {
    return gemm_call({}, t[0], t[1], t[2], {.config = parse_gemm_config("16x8,splits=4,matvec")});
  };
  CHECK(check_call({{bf16, {2, 1024}}, {bf16, {32, 1024}}, {bf16, {2, 32}}}, 1, matvec) > 1);
}

TEST_CASE("attention needs each of its fences, waits, arrives and barriers") {
  const std::pair<DType, Shape> queries{bf16, {1, 128, 4, 64}};
  const std::pair<DType, Shape> keys{bf16, {1, 48, 1, 64}};
  const auto make = [](const std::vector<Tensor>& t) {
    return attention_call({}, t[0], t[1], t[2], t[3], {.config = AttentionConfig{.keys = 16}});
  };
  const std::vector<Excuse> excuses{
      consumers_wait("attend"),
      {"mbarrier.arrive on v.empty in attend", 1, "nothing waits for the last values' stage, outside a cluster"},
      {"wgmma.fence in attend", 2, "no thread touches the output between the scores' fence and this one"}};
  CHECK(check_call({queries, keys, keys, queries}, 1, make, excuses) > 30);
}

TEST_CASE("the portable forms need each of their waits and barriers") {
  const Target ampere = parse_target("sm_80");
  const auto product = [&](const std::vector<Tensor>& t) {
    return gemm_call(ampere, t[0], t[1], t[2], {.config = parse_gemm_config("64x32")});
  };
  CHECK(check_call(
            {{bf16, {64, 320}}, {bf16, {96, 320}}, {bf16, {64, 96}}}, 1, product,
            {{"named_barrier in multiply", 1,
              "the sync after a tile guards the loads of a slice past its last, whose values nothing uses"},
             {"sync_warp in multiply", 1, "the mainloop's syncs lie between a tile's only piece and the next"}}) > 5);
  const std::pair<DType, Shape> queries{bf16, {1, 64, 5, 64}};
  const std::pair<DType, Shape> keys{bf16, {1, 192, 1, 64}};
  const auto attend = [&](const std::vector<Tensor>& t) { return attention_call(ampere, t[0], t[1], t[2], t[3]); };
  CHECK(check_call({queries, keys, keys, queries}, 1, attend,
                   {{"sync_warp in attend", 1, "the mainloop's syncs lie between a tile's only piece and the next"}}) >
        5);
}

TEST_CASE("the row kernels need each of their fences, waits, arrives and barriers") {
  const std::pair<DType, Shape> matrix{bf16, {2, 2048}};
  for (const RowConfig& config :
       {RowConfig{64, 1, 2, 2}, RowConfig{64, 2, 2, 2}, RowConfig{128, 1, 1, 2, true}, RowConfig{128, 2, 1, 1, true}}) {
    const RowOptions options{config};
    std::vector<Excuse> excuses;
    if (config.cluster > 1)
      excuses.push_back({"sync_warp", 1, "it guards the next reduction, and a block makes only one"});
    CHECK(check_call(
              {matrix, matrix}, 2, [&](const std::vector<Tensor>& t) { return softmax_call({}, t[0], t[1], options); },
              excuses) > 0);
    CHECK(check_call(
              {matrix, {bf16, {2048}}, matrix}, 2,
              [&](const std::vector<Tensor>& t) { return rmsnorm_call({}, t[0], t[1], t[2], 1e-6, options); },
              excuses) > 0);
    CHECK(check_call(
              {matrix, {i64, {2}}, {f32, {2}}}, 2,
              [&](const std::vector<Tensor>& t) { return cross_entropy_call({}, t[0], t[1], t[2], options); },
              excuses) > 0);
  }
}
