// The definitions of paged_attention and mla_decode.

#include "src/kernels/attention/decode/form.h"
#include "src/kernels/attention/forward/form.h"
#include "src/kernels/attention/reference.h"
#include "src/kernels/support.h"

namespace heddle::kernels {

namespace {

constexpr int kLatentKey = 576, kLatentValue = 512;

/// The dims and the arguments that say where the keys are.
class Pages {
 public:
  Pages(OperationSignature& op, const char* usual_size, const char* usual_most)
      : count(op.dim("pages", {"64", "pages in the cache"})),
        size(op.dim("page_size", {usual_size, "keys in a page"})),
        op_(op),
        most_(op.dim("max_pages", {usual_most, "the most pages of one sequence"})) {
    op.flag_key("ragged", true,
                {.help = "for the launcher's inputs. 1: random lengths; 0: every sequence fills its pages"});
  }

  void declare_table(AttentionOperands& operands) const {
    operands.kv_seq = most_ * size;
    operands.tensors.emplace_back(op_.input("table", i32, {operands.batch, most_}));
    operands.tensors.emplace_back(op_.input("lengths", i32, {operands.batch}));
  }

  /// Declares `config`, and the scalar `splits`.
  DecodeRequest declare_request() const {
    return {op_.text_key("config", "auto", {.help = "of decoding, such as rows=16,keys=16,stages=3,units=4"}),
            op_.scalar("splits", i32, {.fallback = "0", .help = "the least parts for each sequence's keys", .least = 0})
                .value()};
  }

  /// Inside `on_call`.
  void settle(AttentionDeclaration& declared, const DecodeRequest& request) const {
    op_.require(count > 0 && size > 0, "the cache is empty, but needs at least one page of one key");
    op_.require(size <= 1 << 30, "page_size is {}, but must be at most 2^30", size);
    op_.require(request.splits * declared.operands.batch <= 1 << 20,
                "splits is {}, but times the batch must be at most 2^20", request.splits);
    declared.form.page_size = static_cast<int>(op_.value(size));
    declared.settle();
  }

  const SizeExpr count, size;

 private:
  OperationSignature& op_;
  const SizeExpr most_;
};

/// With no such dim, there is one query for each sequence.
void declare_seq(OperationSignature& op, AttentionDeclaration& declared) {
  const auto has_four_dimensions = [](const Tensors& inputs) {
    return inputs.contains("q") && inputs.at("q").rank == 4;
  };
  const std::optional<SizeExpr> seq = op.optional_dim("seq", {.help = "queries of each sequence"}, has_four_dimensions);
  declared.form.queries = seq ? QueryLayout::dense : QueryLayout::single;
  declared.operands.seq = seq.value_or(1);
}

void define_paged_attention(OperationSignature& op) {
  AttentionDeclaration declared(op, "paged_attention");
  AttentionForm& form = declared.form;
  AttentionOperands& operands = declared.operands;
  operands.batch = op.dim("batch", {"3", "sequences"});
  declare_seq(op, declared);
  if (const auto tokens =
          op.optional_dim("tokens", {.help = "queries of all sequences, by cu_seqlens_q"}, has_input("cu_seqlens_q"))) {
    if (form.queries == QueryLayout::dense)
      throw Error("paged_attention: with cu_seqlens_q, q is [tokens, heads, dim], and has no seq");
    form.queries = QueryLayout::ragged;
    operands.seq = *tokens;
  }
  operands.heads = op.dim("heads", {"8", "query heads"});
  operands.kv_heads = op.dim("kv_heads", {"2", "heads of keys and values"});
  declared.dim = op.dim("dim", {"128", "a multiple of 8, up to 256"});
  declared.value_dim = op.dim("value_dim", {"dim", "of v: dim, or 128 where that is 192"});
  const Pages pages(op, "16", "20");
  declared.declare_keys(true);
  form.cache_type = declare_cache_type(op, "paged_attention", form.type);

  const ArgumentOptions of_cache{.hint = "k_cache and v_cache are both of q's type, or both e4m3"};
  operands.tensors = {
      op.input("q", form.type, declared.like_queries(declared.dim)),
      op.input("k_cache", form.cache_type, {pages.count, pages.size, operands.kv_heads, declared.dim}, of_cache),
      op.input("v_cache", form.cache_type, {pages.count, pages.size, operands.kv_heads, declared.value_dim}, of_cache)};
  pages.declare_table(operands);
  if (const auto offsets =
          optional_input(op, "cu_seqlens_q", form.is_ragged() ? std::optional(i32) : std::nullopt, {operands.batch + 1},
                         "it needs {} of i32, one more than there are sequences"))
    operands.tensors.emplace_back(*offsets);
  declared.declare_sinks();
  declared.declare_outputs();
  DecodeRequest request = pages.declare_request();
  request.may_use_temporaries = op.flag_key("temporaries", true, {.help = "0: one kernel, and no temporary memory"});
  if (form.cache_type == e4m3) {
    operands.scales = {op.scalar("k_scale", f32, {.fallback = "1", .help = "multiplies the keys", .least = 1e-20}),
                       op.scalar("v_scale", f32, {.fallback = "1", .help = "multiplies the values"})};
  }

  op.on_call([&] {
    pages.settle(declared, request);
    if (!form.is_ragged() && op.value(suits_decoding(operands))) return launch_decode(op, form, operands, request);
    const bool has_both = form.is_ragged() && request.may_use_temporaries;
    launch_forward(op, has_both ? decode_short_sequences(op, form, operands, request) : form, operands, "auto", false);
  });
}

void define_mla_decode(OperationSignature& op) {
  AttentionDeclaration declared(op, "mla_decode");
  AttentionForm& form = declared.form;
  AttentionOperands& operands = declared.operands;
  form.is_latent = true;
  operands.batch = op.dim("batch", {"3", "sequences"});
  declare_seq(op, declared);
  operands.heads = op.dim("heads", {"16", "query heads"});
  operands.kv_heads = 1;
  declared.dim = kLatentKey;
  declared.value_dim = kLatentValue;
  const Pages pages(op, "64", "5");
  declared.declare_keys(true);

  const TensorExpr q = op.input("q", form.type, declared.like_queries(kLatentKey));
  const TensorExpr cache = op.input("cache", form.type, {pages.count, pages.size, kLatentKey});
  operands.tensors = {
      q, cache.view({pages.count, pages.size, 1, kLatentKey}, {cache.stride(0), cache.stride(1), 0, cache.stride(2)})};
  pages.declare_table(operands);
  declared.declare_outputs();
  const DecodeRequest request = pages.declare_request();

  op.on_call([&] {
    pages.settle(declared, request);
    launch_decode(op, form, operands, request);
  });
}

const Export kPagedAttention("paged_attention", define_paged_attention, paged_attention_options());
const Export kMlaDecode("mla_decode", define_mla_decode, mla_decode_options());

}  // namespace
}  // namespace heddle::kernels
