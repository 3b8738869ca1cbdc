// What the attention operations make of lengths, offsets and pages that make no sense, and of NaN that they must not
// see.

#include <cmath>

#include "heddle/kernels.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

/// The launcher's inputs for some keys, which a test then changes.
class Changed {
 public:
  Changed(const std::string& name, const std::string& keys)
      : problem_({operation_named(name), typed_keys(keys)}, device().target()), inputs(problem_.inputs()) {}

  void set(const std::string& name, const Numbers& values) {
    for (size_t index = 0; index < values.size(); ++index)
      inputs.at(name).set(static_cast<int64_t>(index), values[index]);
  }

  /// Of the tensor's first dimension that is not a batch of 1.
  void spoil_rows(const std::string& name, int64_t rows, int64_t first, int64_t end) {
    HostTensor& tensor = inputs.at(name);
    for (int64_t index = first * (tensor.size() / rows); index < end * (tensor.size() / rows); ++index)
      tensor.set(index, NAN);
  }

  /// Each output is NaN exactly where the reference is, and elsewhere close to it.
  void check() {
    tool::Resident resident = problem_.upload(device());
    for (const auto& [name, tensor] : inputs) resident.buffers.at(name).write_bytes(tensor.bytes);
    problem_.launch(device(), {}, resident.tensors);
    device().synchronize();
    const Reference reference = problem_.operation.options().reference(problem_.keys, inputs);
    for (const auto& [name, output] : problem_.download(resident)) {
      INFO(name);
      Numbers found, exact;
      for (int64_t index = 0; index < output.size(); ++index) {
        const double wanted = reference(name, index);
        if (std::isnan(wanted) && std::isnan(output[index])) continue;
        found.push_back(output[index]);
        exact.push_back(wanted);
      }
      CHECK(std::ssize(exact) > output.size() / 3);
      CHECK(relative_error(found, exact) < 4e-3);
    }
  }

 private:
  tool::Problem problem_;

 public:
  HostTensors inputs;
};

constexpr double kHuge = INT32_MAX;

}  // namespace

TEST_CASE("cumulative lengths are raised to the one before, and capped at the tensor") {
  for (const auto& [name, keys] :
       {std::pair("attention", "seq=200"), {"attention", "seq=40 kv_seq=200"}, {"attention_backward", "seq=200"}}) {
    Changed test(name, std::string(keys) + " offsets=7 dim=64 heads=1");
    test.set("cu_seqlens_q", {-5, 30, 9, -kHuge, 33, kHuge, 0});
    test.set("cu_seqlens_k", {7, 3, 90, 90, 150, 190, 180});
    test.check();
  }
}

TEST_CASE("more than 32 sequences are found, in a ragged batch and in pages") {
  check_against_reference("attention", "offsets=70 seq=500 heads=1 dim=32 causal=1");
  check_against_reference("attention_backward", "offsets=40 seq=150 heads=1 dim=32");
  check_against_reference("paged_attention", "batch=70 tokens=200 max_pages=3 pages=210 heads=4 kv_heads=1 dim=32");
}

TEST_CASE("NaN in one sequence, or in the rows after the last, stays out of the others") {
  for (const std::string name : {"attention", "attention_backward"}) {
    Changed test(name, "seq=150 offsets=4 dim=64 heads=1");
    for (const char* offsets : {"cu_seqlens_q", "cu_seqlens_k"}) test.set(offsets, {0, 70, 90, 140});
    for (const char* tensor : {"q", "k", "v", "o", "do", "lse"}) {
      if (!test.inputs.contains(tensor)) continue;
      test.spoil_rows(tensor, 150, 70, 90);
      test.spoil_rows(tensor, 150, 140, 150);
    }
    test.check();
  }
}

TEST_CASE("lengths are capped at what the table holds, and a page that the cache lacks reads as zeros") {
  for (const auto& [name, keys] : {std::pair("paged_attention", "heads=4 kv_heads=1"),
                                   {"paged_attention", "seq=20 heads=2 kv_heads=1"},
                                   {"mla_decode", "heads=4"}}) {
    Changed test(name, std::string(keys) + " batch=4 page_size=64 max_pages=2 pages=8 ragged=0");
    test.set("lengths", {kHuge, -kHuge, 100, 128});
    test.set("table", {1, 2, -1, -1, 8, 3, -1, kHuge});
    test.check();
  }
}

TEST_CASE("pages before a window are not read") {
  for (const char* queries : {"seq=2", "seq=40"}) {
    Changed test("paged_attention",
                 std::string(queries) + " batch=1 page_size=8 max_pages=20 pages=20 window=30 ragged=0 dim=64");
    test.set("table", tabulate(20, [](int64_t page) { return page; }));
    for (const char* cache : {"k_cache", "v_cache"}) test.spoil_rows(cache, 20, 0, queries[4] == '2' ? 16 : 11);
    test.check();
  }
}

TEST_CASE("the empty tiles of a mask are skipped") {
  for (const std::string mask : {"mask", "block_mask"}) {
    Changed test("attention", "seq=384 heads=1 dim=64 " + mask + "=1");
    const int64_t across = test.inputs.at(mask).shape[3];
    // The second tile of queries sees nothing, and none sees the second of keys.
    test.set(mask, tabulate(across * across, [&](int64_t at) {
               return at / across * 3 / across != 1 && at % across * 3 / across != 1;
             }));
    test.spoil_rows("v", 384, 128, 256);
    test.check();
  }
}

TEST_CASE("paged_attention as one kernel takes q, k, v, table, lengths, o and splits") {
  tool::Problem problem({operation_named("paged_attention"), typed_keys("temporaries=0")}, device().target());
  const std::vector<Call> calls = problem.calls();
  REQUIRE(calls.size() == 1);
  tool::Resident resident = problem.upload(device());
  const Tensors& t = resident.tensors;
  launch(calls[0].record(),
         {t.at("q"), t.at("k_cache"), t.at("v_cache"), t.at("table"), t.at("lengths"), t.at("o"), 3});
  CHECK(tool::check(problem, problem.download(resident), {}).passed);
}

TEST_CASE("the C++ calls pass their options on") {
  const auto check = [](const std::string& name, const std::string& keys,
                        const std::function<void(const Tensors&)>& call) {
    INFO(name);
    tool::Problem problem({operation_named(name), typed_keys(keys)}, device().target());
    const tool::Resident resident = problem.upload(device());
    call(resident.tensors);
    device().synchronize();
    CHECK(tool::check(problem, problem.download(resident), {}).passed);
  };
  check("attention", "seq=70 dim=32 causal=1 window=9 softcap=2.5 sinks=f32 bias=f32 mask=1 block_mask=1",
        [](const Tensors& t) {
          attention(device(), {}, t.at("q"), t.at("k"), t.at("v"), t.at("o"),
                    {.causal = true,
                     .window = 9,
                     .softcap = 2.5,
                     .sinks = t.at("sinks"),
                     .bias = t.at("bias"),
                     .mask = t.at("mask"),
                     .block_mask = t.at("block_mask")});
        });
  check("attention_backward", "seq=70 dim=32 offsets=3 scale=0.1", [](const Tensors& t) {
    attention_backward(device(), {}, t.at("q"), t.at("k"), t.at("v"), t.at("o"), t.at("do"),
                       {t.at("dq"), t.at("dk"), t.at("dv")},
                       {.scale = 0.1,
                        .lse = t.at("lse"),
                        .ragged = RaggedBatch{t.at("cu_seqlens_q"), t.at("cu_seqlens_k")},
                        .deterministic = true});
  });
  check("paged_attention", "tokens=20 dim=32 cache_dtype=e4m3 k_scale=0.5 v_scale=3 lse=1 sinks=f32",
        [](const Tensors& t) {
          paged_attention(device(), {}, t.at("q"), t.at("k_cache"), t.at("v_cache"), {t.at("table"), t.at("lengths")},
                          t.at("o"),
                          {.lse = t.at("lse"),
                           .sinks = t.at("sinks"),
                           .cu_seqlens_q = t.at("cu_seqlens_q"),
                           .k_scale = 0.5,
                           .v_scale = 3});
        });
  check("mla_decode", "seq=2 causal=0 max_pages=2", [](const Tensors& t) {
    mla_decode(device(), {}, t.at("q"), t.at("cache"), {t.at("table"), t.at("lengths")}, t.at("o"), {.causal = false});
  });
}
