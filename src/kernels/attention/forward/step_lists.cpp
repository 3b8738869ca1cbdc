// Block-sparse attention. One kernel tries the masks on each tile of scores, and a second lists, for each tile of
// queries, the steps of keys that are not empty.

#include "src/kernels/attention/forward/form.h"
#include "src/kernels/attention/scores.h"

namespace heddle::kernels {

namespace {

/// What a tile of scores holds.
constexpr int kSomeSeen = 1, kSomeHidden = 2;
constexpr int kWarps = 4;

/// Of `kinds`[batch, heads, tiles, steps]. A batch or a head of 1 stands for all.
Index declare_extents(Signature& sig) {
  return {sig.dim("masked_batch"), sig.dim("masked_heads"), sig.dim("tiles"), sig.dim("steps")};
}

/// The position of row-major element `number`.
Index position_of(Operand number, const Index& extents) {
  Index position(extents.size(), 0);
  for (size_t dim = extents.size(); dim-- > 0;) {
    const Value outer = quotient(number, extents[dim]);
    position[dim] = number - outer * extents[dim];
    number = outer;
  }
  return position;
}

Kernel record_classify(const Target& target, const ForwardForm& form) {
  return record("attention_classify", target, [&](Signature& sig) {
    const AttentionInputs in(sig, form.attention);
    const Index extents = declare_extents(sig);
    const View kinds = sig.output("kinds", u8, extents);
    block(kWarps * kWarpThreads);
    grid(extents[0].value().to(i64) * extents[1] * extents[2] * extents[3]);
    const Reducer across_block("kinds");
    const Index tile = position_of(block_index(), extents);
    const Sequence sequence = in.sequence_at(tile[0].value());
    const Value first_query = tile[2] * form.tile_rows();
    const Value first_key = tile[3] * form.config.keys;
    const Value query_end = min(first_query + form.tile_rows(), in.seq);
    const Value key_end = min(first_key + form.config.keys, in.kv_seq);
    wait_for_previous_kernel();
    release_next_kernel();

    // Tiles are multiples of 16, within which a block mask does not change.
    const int apart = form.attention.has_mask || (form.attention.variant && form.attention.variant->mask) ? 1 : 16;
    const KeyMask edges = in.mask_of(sequence);
    Var some_seen(false);
    Var all_seen(true);
    if_((first_key < edges.end_for(query_end)) & (key_end > edges.begin_for(first_query)), [&] {
      for_(first_query + warp_index() * apart, query_end, kWarps * apart, {.unroll = 4}, [&](const Value& query) {
        for (int column = 0; column < form.config.keys; column += kWarpThreads * apart) {
          const Value key = min(first_key + column + lane_index() * apart, key_end - 1);
          const Value is_seen = Position(in, sequence, tile[1].value(), query, key).is_seen();
          some_seen |= is_seen;
          all_seen &= is_seen;
        }
      });
    });
    const Value kind = across_block(select(some_seen, kSomeSeen, 0) | select(all_seen, 0, kSomeHidden),
                                    [](const Operand& a, const Operand& b) { return a | b; });
    kinds.store(tile, kind.to(u8), {.when = thread_index() == 0});
  });
}

Kernel record_list(const Target& target) {
  return record("attention_list_steps", target, [&](Signature& sig) {
    const Index extents = declare_extents(sig);
    const Operand& steps = extents[3];
    const View kinds = sig.input("kinds", u8, extents);
    const View lists = sig.output("lists", i32, {extents[0], extents[1], extents[2], steps + 2});
    const View tickets = sig.output("tickets", i32, {});
    block(kWarpThreads);
    grid(extents[0].value().to(i64) * extents[1] * extents[2]);
    const Index tile = position_of(block_index(), {extents.begin(), extents.end() - 1});
    const View list = lists(tile[0], tile[1], tile[2]);
    wait_for_previous_kernel();
    release_next_kernel();

    tickets.store({}, 0, {.when = (block_index() == 0) & (lane_index() == 0)});
    Var count(0);
    for_(0, steps, kWarpThreads, [&](const Value& first) {
      const Value step = first + lane_index();
      const Value kind = kinds(tile[0], tile[1], tile[2]).load({step}).to(i32);
      const Value is_listed = (kind & kSomeSeen) != 0;
      const Value place = count + scan_lanes(is_listed.to(i32), fold::sum);
      list.store({place}, 2 * step + (kind == kSomeSeen).to(i32), {.when = is_listed});
      count = shuffle(place, kWarpThreads - 1);
    });
    // A tile that sees nothing takes one step, past the last key.
    list.store({0}, max(count, 1), {.when = lane_index() == 0});
    list.store({1}, 2 * steps + 1, {.when = (lane_index() == 0) & (count == 0)});
  });
}

/// Whether the variant's mask looks at the batch, and at the head.
std::pair<bool, bool> find_what_mask_uses(const Target& target, const AttentionForm& form) {
  std::pair uses(false, false);
  record("attention_mask", target, [&](Signature& sig) {
    const AttentionInputs in(sig, form);
    block(1);
    const Value any = block_index();
    const Sequence sequence = in.sequence_at(any);
    const Position position(in, sequence, any, any, any);
    position.is_seen();
    uses = {position.used_batch, position.used_head};
  });
  return uses;
}

}  // namespace

LaunchOperands launch_step_lists(OperationSignature& op, const ForwardForm& form, const AttentionOperands& operands) {
  const auto [uses_batch, uses_head] = find_what_mask_uses(op.target(), form.attention);
  SizeExpr by_batch = uses_batch ? 1 : 0;
  SizeExpr by_head = uses_head ? 1 : 0;
  for (const std::optional<TensorExpr>& mask : {operands.mask, operands.block_mask}) {
    if (!mask) continue;
    by_batch = by_batch || mask->stride(0) != 0;
    by_head = by_head || mask->stride(1) != 0;
  }
  const SizeExpr batch = select(by_batch, operands.batch, min(operands.batch, 1));
  const SizeExpr heads = select(by_head, operands.heads, min(operands.heads, 1));
  const SizeExpr tiles = ceil_div(operands.seq, form.tile_rows());
  const SizeExpr steps = ceil_div(operands.kv_seq, form.config.keys);
  const TensorExpr kinds = op.temporary(u8, {batch, heads, tiles, steps});
  const TensorExpr lists = op.temporary(i32, {batch, heads, tiles, steps + 2});
  op.launch({record_classify, form}, joined({operands.inputs(), {kinds}}));
  const TensorExpr tickets = op.temporary(i32, {});
  op.launch({record_list}, kinds, lists, tickets);
  const SizeExpr of_head = tiles * (steps + 2);
  return {lists.view({operands.batch, operands.heads, tiles, steps + 2},
                     {by_batch * heads * of_head, by_head * of_head, steps + 2, 1}),
          tickets};
}

}  // namespace heddle::kernels
