// Each of attention's kernels needs each of its fences, waits, arrives and barriers. The dense forward passes are in
// kernel_mutation_test.cpp.

#include "tests/support/mutation.h"
#include "tests/support/reference.h"

using namespace heddle;
using namespace heddle::testing;

namespace {

struct Setting {
  Target target;
  /// So few that each block takes several tiles.
  int sms = 1;
  /// In place of the launcher's.
  Numbers lengths;
};

/// Mutates one of an operation's kernels.
int check_kernel(const std::string& name, const std::string& keys, size_t mutated,
                 const std::vector<Excuse>& excuses = {}, const Setting& setting = {}) {
  INFO(name << " " << keys << ", kernel " << mutated);
  Target target = setting.target;
  target.sm_count = setting.sms;
  tool::Problem problem({operation_named(name), typed_keys(keys)}, target);
  std::vector<Kernel> kernels;
  for (const Call& call : problem.calls()) kernels.push_back(call.record());
  const Launcher launcher = [&](const Executable& mutant, const Device& gpu) {
    const tool::Resident resident = problem.upload(gpu);
    std::vector<Buffer> temporaries;
    const std::vector<Call> calls = problem.calls(resident.tensors, [&](DType type, const Shape& shape, bool) {
      temporaries.emplace_back(gpu.allocate(type, shape)).fill_bytes(0);
      return temporaries.back().data;
    });
    if (!setting.lengths.empty()) resident.buffers.at("lengths").write(setting.lengths);
    const auto has = [&](const char* input) { return resident.buffers.contains(input); };
    rewrite_early(gpu, resident.buffers.at(has("mask") ? "mask" : (has("do") ? "do" : "q")));
    for (size_t index = 0; index <= mutated; ++index)
      (index == mutated ? mutant : compile(kernels[index], gpu))
          .launch({.max_sms = setting.sms}, calls[index].launch_arguments());
    gpu.synchronize();
  };
  return check_mutants(kernels.at(mutated), launcher, excuses);
}

Excuse misadvised(const std::string& label, int count = 1) {
  return {label, count, "the access has other barriers around it, and the fix names one of those", true};
}

Excuse follows_loader(const std::string& role) {
  return {"launch.wait in " + role, 1, "it learns of the loader's wait through a full barrier"};
}

/// The sync before an arrive, where all lanes have met since their last access, or only the arriving lane made any.
Excuse lanes_have_met(const std::string& role, int count) {
  return {"sync_warp in " + role, count, "a shuffle, a barrier or a wgmma has brought the lanes together"};
}

/// Stores that clip at a sequence's end go by threads, so their groups are empty.
std::vector<Excuse> with_ragged_stores(const std::string& role, int stores, std::vector<Excuse> excuses) {
  excuses.push_back({"bulk.commit in " + role, stores, "the group is empty"});
  excuses.push_back({"bulk.wait in " + role, stores + 1, "the groups are empty"});
  excuses.push_back({"sync_block", 1, "the barrier for clipped loads is published along with the pipelines'"});
  return excuses;
}

}  // namespace

TEST_CASE("ragged and paged forward passes need each of their fences, waits, arrives and barriers") {
  const std::vector<Excuse> of_both{
      follows_loader("attend"),
      {"mbarrier.arrive on v.empty in attend", 1, "nothing waits for the last values' stage"},
      {"mbarrier.wait on tiles.full in attend", 1, "the loop's test repeats the look ahead"},
      {"wgmma.fence in attend", 2, "no thread touches the output between the scores' fence and this one"},
      lanes_have_met("attend", 3),
      misadvised("sync_warp in load")};
  const auto with = [&](std::vector<Excuse> own) {
    own.insert(own.end(), of_both.begin(), of_both.end());
    return own;
  };
  CHECK(check_kernel("attention", "offsets=3 seq=140 heads=2 dim=32 config=keys=16", 0,
                     with(with_ragged_stores("attend", 1,
                                             {{"mbarrier.wait on tiles.full in load", 1, "that warp drew the tile"},
                                              lanes_have_met("load", 3),
                                              misadvised("mbarrier.wait on tiles.full in attend"),
                                              misadvised("mbarrier.wait on tiles.full in load", 2),
                                              misadvised("mbarrier.wait on v.empty in load"),
                                              misadvised("mbarrier.wait on v.full in attend")}))) > 30);
  const char* waited = "the consumers wait for every copy, and so keep the block alive";
  CHECK(check_kernel("paged_attention", "batch=3 seq=70 heads=1 kv_heads=1 dim=32 max_pages=20 ragged=0", 0,
                     with({{"cp_async.commit in load", 2, waited},
                           {"cp_async.wait in load", 2, waited},
                           {"fence.proxy_async in attend", 4, "the fence after the next wait for keys serves too"},
                           lanes_have_met("load", 1),
                           misadvised("mbarrier.wait on tiles.full in attend", 2),
                           misadvised("mbarrier.wait on tiles.full in load")})) > 30);
}

TEST_CASE("the kernels that list a mask's tiles need each of their waits and barriers") {
  for (const size_t kernel : {0, 1}) CHECK(check_kernel("attention", "seq=130 heads=1 dim=32 mask=1", kernel) > 0);
}

TEST_CASE("decoding needs each of its waits and barriers") {
  const std::string keys = "batch=3 heads=2 kv_heads=1 dim=64 max_pages=20";
  for (const size_t kernel : {0, 1}) CHECK(check_kernel("paged_attention", keys, kernel) > 0);
  CHECK(check_kernel("paged_attention", keys + " temporaries=0 splits=2", 0, {},
                     {.sms = 2, .lengths = {300, 20, 250}}) > 3);
  CHECK(check_kernel("mla_decode", "batch=3 heads=2 page_size=16 max_pages=5", 0) > 3);
}

TEST_CASE("MLA with wgmma needs each of its fences, waits, arrives and barriers") {
  const char* drains = "both roles wait for the last releases of the other block, and either would do";
  const char* splits = "QK is split only so that other work can come between its parts";
  const std::vector<Excuse> excuses{
      follows_loader("sum"),
      {"mbarrier.wait on latents.empty in score", 1, drains},
      {"mbarrier.wait on latents.empty in sum", 1, drains},
      {"named_barrier in score", 1, "each warp's MMAs read only its own rows of the queries"},
      {"wgmma.commit in score", 1, splits},
      {"wgmma.fence in score", 1, splits},
      misadvised("mbarrier.arrive on latents.empty in sum"),
      misadvised("mbarrier.arrive on rope.empty in score"),
      misadvised("mbarrier.wait on latents.empty in score", 2),
      misadvised("mbarrier.wait on latents.empty in sum"),
      misadvised("mbarrier.wait on weights.empty in score"),
      misadvised("mbarrier.wait on weights.full in sum", 2),
      misadvised("sync_warp in score"),
      misadvised("sync_warp in sum"),
      misadvised("wgmma.commit in sum"),
      misadvised("wgmma.wait in sum")};
  CHECK(check_kernel("mla_decode", "batch=2 heads=72 max_pages=5 ragged=0", 0, excuses,
                     {.sms = 2, .lengths = {300, 290}}) > 30);
}

TEST_CASE("attention's backward pass needs each of its fences, waits, arrives and barriers") {
  const std::string keys = "offsets=2 seq=590 kv_seq=300 heads=2 kv_heads=1 dim=32";
  for (const size_t kernel : {0, 2}) CHECK(check_kernel("attention_backward", keys, kernel) > 0);
  const std::vector<Excuse> excuses{
      follows_loader("differentiate"),
      {"fence.proxy_async in load", 2, "the same warp fences again before those rows are read"},
      {"mbarrier.wait on resident.full in load", 1, "those who hand it dS have waited"},
      {"mbarrier.wait on tiles.empty in load", 1, "the ring starts empty"},
      lanes_have_met("differentiate", 2),
      lanes_have_met("load", 6),
      misadvised("mbarrier.wait on resident.empty in load"),
      misadvised("mbarrier.wait on streamed.empty in load", 3),
      misadvised("mbarrier.wait on streamed.full in differentiate"),
      misadvised("mbarrier.wait on tiles.full in differentiate"),
      misadvised("mbarrier.wait on tiles.full in load")};
  CHECK(check_kernel("attention_backward", keys, 1, with_ragged_stores("differentiate", 2, excuses)) > 30);
}

TEST_CASE("the backward pass in two kernels needs each of its fences, waits, arrives and barriers") {
  const Excuse for_the_next{"launch.wait", 1,
                            "the kernel before wrote nothing that it reads, but the next must follow both"};
  for (const size_t kernel : {1, 2}) {
    std::vector<Excuse> excuses{follows_loader("differentiate"),
                                {"mbarrier.wait on tiles.empty in load", 1, "the ring starts empty"},
                                {"mbarrier.wait on tiles.full in load", 1, "that warp drew the tile"},
                                lanes_have_met("differentiate", kernel == 1 ? 1 : 2),
                                lanes_have_met("load", 3),
                                misadvised("mbarrier.wait on tiles.full in differentiate")};
    if (kernel == 2) excuses.push_back({"launch.wait in load", 1, for_the_next.reason});
    CHECK(check_kernel("attention_backward", "seq=330 heads=1 dim=32 softcap=5 deterministic=1", kernel, excuses) > 20);
  }
  const Setting portable{parse_target("sm_90")};
  CHECK(check_kernel("attention_backward", "seq=220 kv_seq=150 causal=1 heads=1 dim=32", 1, {}, portable) > 2);
  CHECK(check_kernel("attention_backward", "seq=150 kv_seq=300 causal=1 window=80 heads=1 dim=32", 2, {for_the_next},
                     portable) > 2);
}
