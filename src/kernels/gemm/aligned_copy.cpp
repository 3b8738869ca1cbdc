#include "src/kernels/gemm/aligned_copy.h"

#include "src/kernels/gemm/views.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kWarps = 8, kVectorsEach = 4, kLineBytes = 128;

struct CopyForm {
  DType type;
  /// The source's rows are aligned, and whole vectors of 16 bytes.
  bool reads_vectors = false;
  /// Its neighbours in memory lie down a column, and so a warp's lanes go that way.
  bool reads_down = false;
  bool gathers = false, rounds = false;

  bool operator==(const CopyForm&) const = default;
};

Value rounded_to_tf32(const Value& number) {
  const Value bits = number.bitcast(u32);
  return select(number != number, 0x7fffffffU, (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU)
      .bitcast(f32);  // NOLINT(misc-redundant-expression)
}

Kernel record_copy(const Target& target, const CopyForm& form) {
  return record("aligned_copy", target, [&](Signature& sig) {
    const int width = 16 / form.type.bytes();
    const Value batch = sig.dim("batch");
    const Value rows = sig.dim("rows");
    const Value k = sig.dim("k", {.multiple_of = form.reads_vectors ? width : 1});
    const View from = sig.input("from", form.type, {batch, form.gathers ? sig.dim("source_rows") : rows, k},
                                options_for(form.reads_vectors ? Storage::k_inner : Storage::strided));
    const View to = sig.output("to", form.type, {batch, rows, sig.dim("padded_k", {.multiple_of = width})},
                               options_for(Storage::k_inner));
    const View listed = form.gathers ? sig.input("listed", i32, {rows}, {.strides = {TensorOptions::kAny}}) : View();

    const int tile_rows = form.reads_down ? kWarpThreads : kWarps;
    const int tile_vectors = kWarps * kWarpThreads / tile_rows * kVectorsEach;
    const Value down = from_host(ceil_div(rows, tile_rows));
    const Value across = from_host(ceil_div(k, tile_vectors * width));
    block(kWarps * kWarpThreads);
    grid(down.to(i64) * across * batch);
    const Value layer = block_index() / across / down;
    const Value row = block_index() / across % down * tile_rows + (form.reads_down ? lane_index() : warp_index());
    const auto column_of = [&](int vector) {
      const Value within =
          form.reads_down ? warp_index() * kVectorsEach + vector : lane_index() + vector * kWarpThreads;
      return (block_index() % across * tile_vectors + within) * width;
    };
    wait_for_previous_kernel();
    release_next_kernel();

    const Value source_row = form.gathers ? listed.load({row}, {.fill = -1}) : row;
    std::vector<std::vector<Value>> vectors(kVectorsEach);
    for (int vector = 0; vector < kVectorsEach; ++vector) {
      for (const Value& element : from.load_run({layer, source_row, column_of(vector)}, width))
        vectors[vector].push_back(form.rounds ? rounded_to_tf32(element) : element);
    }
    for (int vector = 0; vector < kVectorsEach; ++vector)
      to.store_run({layer, row, column_of(vector)}, vectors[vector]);
  });
}

}  // namespace

TensorExpr aligned_copy(OperationSignature& op, const TensorExpr& source, const AlignedCopyOptions& options) {
  const DType type = source.type();
  const SizeExpr& k = source.size(2);
  const SizeExpr rows = options.rows ? options.rows->size(0) : source.size(1);
  // A matrix that a batch repeats is copied once.
  const SizeExpr is_repeated = source.stride(0) == 0;
  const SizeExpr layers = select(is_repeated, min(source.size(0), 1), source.size(0));
  const int width = 16 / type.bytes();
  const SizeExpr pitch = ceil_div(k, kLineBytes / type.bytes()) * (kLineBytes / type.bytes());
  const TensorExpr copy = op.temporary(type, {layers, rows, pitch});

  CopyForm form{.type = type, .gathers = options.rows.has_value(), .rounds = options.rounds_to_tf32};
  form.reads_vectors = op.value(has_aligned_rows(source, 2) && k % width == 0);
  form.reads_down = !form.reads_vectors && op.value(source.stride(1) == 1 && source.stride(2) > 1);
  std::vector<LaunchOperand> arguments{
      source.view({layers, source.size(1), k}, {source.stride(0), source.stride(1), source.stride(2)}), copy};
  if (options.rows) arguments.emplace_back(*options.rows);
  op.launch({record_copy, form}, arguments);
  return copy.view({source.size(0), rows, k}, {select(is_repeated, 0, rows * pitch), pitch, 1});
}

}  // namespace heddle::kernels
