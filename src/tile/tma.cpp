#include "heddle/tile/tma.h"

#include "heddle/dsl/instruction.h"
#include "runtime/support.h"
#include "src/tile/boxes.h"

namespace heddle {

using namespace detail;

namespace {

void as_issuer(Issuer issuer, const Body& body) {
  if (issuer == Issuer::caller) return body();
  if_(elect_one_of(kWarpgroupThreads), body);
}

void check_reduction(Combine combine, const View& to, SourceLine at) {
  const DType type = to.type;
  const bool is_half = type == f16 || type == bf16;
  const bool is_word = type.is_integer() && type.bits() >= 32;
  bool exists = combine == Combine::none;
  if (combine == Combine::add) exists = is_half || is_word || type == f32;
  if (combine == Combine::min || combine == Combine::max) exists = is_half || is_word;
  if (combine >= Combine::bit_and && combine <= Combine::bit_xor) exists = is_word;
  if (combine == Combine::increment || combine == Combine::decrement) exists = is_word && type.bits() == 32;
  if (!exists) {
    fail(at,
         "TMA has no such reducing store for {}: it adds f16, bf16, f32 and 32- or 64-bit integers, takes min and max "
         "of the same but f32, "
         "does and, or and xor on those integers, and increments and decrements 32-bit ones",
         to);
  }
}

}  // namespace

int64_t copy_bytes(const View& shared, SourceLine at) {
  return element_count(shared.shape(at)) * shared.type.bits() / 8;
}

void tma_load(const View& from, const View& to, const Barrier& barrier, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.combine != Combine::none) fail(site.line(), "only a store can combine with what is there");
  const BoxedCopy copy = cut_into_boxes(from, to, options, false, site.line());
  const bool multicasts = options.multicast != ClusterAxes::none && group_size(options.multicast) > 1;
  as_issuer(options.issuer, [&] {
    if (options.arrive) barrier.arrive_expecting(copy_bytes(to));
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address, barrier.address()};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      if (multicasts) operands.emplace_back(group_mask(options.multicast).to(u16));
      instruction("tma.load", {box.coordinates.size(), multicasts, options.eviction}, operands, {.buffer = to.buffer});
    }
  });
}

void tma_store(const View& from, const View& to, const TmaOptions& options, SourceLine at) {
  const CallSite site(at);
  if (options.multicast != ClusterAxes::none) fail(site.line(), "only a load can be multicast");
  check_reduction(options.combine, to, site.line());
  const BoxedCopy copy = cut_into_boxes(to, from, options, true, site.line());
  as_issuer(options.issuer, [&] {
    for (const Box& box : copy.boxes) {
      std::vector<Operand> operands{copy.map, box.shared_address};
      operands.insert(operands.end(), box.coordinates.begin(), box.coordinates.end());
      instruction("tma.store", {box.coordinates.size(), options.combine, options.eviction}, operands,
                  {.buffer = from.buffer});
    }
  });
  if (options.arrive) commit_stores();
}

void commit_stores(SourceLine at) { instruction("bulk.commit", {}, {}, {}, at); }
void wait_stores_read(int pending, SourceLine at) { instruction("bulk.wait", {pending, true}, {}, {}, at); }
void wait_stores(int pending, SourceLine at) { instruction("bulk.wait", {pending, false}, {}, {}, at); }

}  // namespace heddle
