// The definitions of rope, its gradient and rope_append, and their C++ calls.

#include "src/kernels/rope/form.h"
#include "src/kernels/support.h"

namespace heddle {

using namespace kernels;

namespace {

/// What all three have.
class RopeDeclaration {
 public:
  RopeDeclaration(OperationSignature& op, RopeKind kind, std::string name, const std::string& first_input)
      : tokens(op.dim("tokens", {.fallback = "37", .help = "any leading dimensions", .leading = true})),
        heads(op.dim("heads", {"8", "query heads"})),
        kv_heads(op.dim("kv_heads", {"2", "heads of keys"})),
        dim(op.dim("dim", {"128", "of a head"})),
        op_(op),
        name_(std::move(name)),
        max_positions_(op.dim("max_positions", {"256", "rows of cos and sin"})),
        pairs_(op.dim("pairs", {"64", "columns of cos and sin: half the elements that are rotated"})) {
    form.kind = kind;
    form.type = op.type_key("dtype", bf16, {.help = "bf16, f16 or f32", .type_of = first_input});
    form.table_type = op.type_key("table_dtype", f32, {.help = "of cos and sin", .type_of = "cos"});
    form.index_type = op.type_key("index_dtype", i64, {.help = "i32 or i64", .type_of = "positions"});
    form.interleaved = op.flag_key("interleaved", false, {.help = "1: a pair is adjacent elements, as in GPT-J"});
    require_type(name_, "the type of " + first_input, form.type, {bf16, f16, f32});
    require_type(name_, "the type of cos and sin", form.table_type, {bf16, f16, f32});
    require_type(name_, "the type of positions", form.index_type, {i32, i64});
  }

  TensorExpr input(const std::string& name, const SizeExpr& count) {
    return has_rows(op_.input(name, form.type, {tokens, count, dim}));
  }
  TensorExpr output(const std::string& name, const SizeExpr& count, const std::string& in_place_of) {
    return has_rows(op_.output(name, form.type, {tokens, count, dim}, {.in_place_of = {in_place_of}}));
  }
  /// Notes a tensor whose alignment decides on the vectors.
  TensorExpr has_rows(const TensorExpr& tensor) {
    is_aligned_ = is_aligned_ && has_aligned_rows(tensor, tensor.rank() - 1);
    return tensor;
  }

  /// cos, sin and positions.
  std::vector<TensorExpr> declare_angles() {
    const ArgumentOptions of_table{.hint = "cos and sin are both [max_positions, pairs], of one type"};
    return {has_rows(op_.input("cos", form.table_type, {max_positions_, pairs_}, of_table)),
            has_rows(op_.input("sin", form.table_type, {max_positions_, pairs_}, of_table)),
            op_.input("positions", form.index_type, {tokens}, {.hint = "it needs {} integers, one for each token"})};
  }

  /// Inside `on_call`.
  void launch(const std::vector<LaunchOperand>& arguments) {
    op_.require(dim % 2 == 0, "dim is {}, but must be even", dim);
    op_.require(2 * pairs_ <= dim, "cos and sin have {} columns, but may have at most dim / 2: one for each pair",
                pairs_);
    const int width = 16 / form.type.bytes();
    form.width = op_.value(is_aligned_ && pairs_ % width == 0 && dim % (2 * width) == 0) ? width : 1;
    op_.launch({record_rope, form}, arguments);
  }

  const SizeExpr tokens, heads, kv_heads, dim;
  RopeForm form;

 private:
  OperationSignature& op_;
  const std::string name_;
  const SizeExpr max_positions_, pairs_;
  SizeExpr is_aligned_ = 1;
};

template <bool Backward>
void define_rope(OperationSignature& op) {
  const auto input = [](const std::string& name) { return Backward ? "d" + name + "_out" : name; };
  const auto output = [](const std::string& name) { return Backward ? "d" + name : name + "_out"; };
  RopeDeclaration rope(op, Backward ? RopeKind::backward : RopeKind::forward, Backward ? "rope_backward" : "rope",
                       input("q"));
  const TensorExpr q = rope.input(input("q"), rope.heads);
  const TensorExpr k = rope.input(input("k"), rope.kv_heads);
  const std::vector<TensorExpr> angles = rope.declare_angles();
  const TensorExpr q_out = rope.output(output("q"), rope.heads, input("q"));
  const TensorExpr k_out = rope.output(output("k"), rope.kv_heads, input("k"));
  op.on_call([&] { rope.launch({q, k, angles[0], angles[1], angles[2], q_out, k_out}); });
}

void define_rope_append(OperationSignature& op) {
  RopeDeclaration rope(op, RopeKind::append, "rope_append", "q");
  const std::vector<SizeExpr> cache{op.dim("pages", {"8", "pages in the cache"}),
                                    op.dim("page_size", {"16", "keys in a page"}), rope.kv_heads, rope.dim};
  rope.form.cache_type = declare_cache_type(op, "rope_append", rope.form.type);

  const TensorExpr q = rope.input("q", rope.heads);
  const TensorExpr k = rope.input("k", rope.kv_heads);
  const TensorExpr v = rope.input("v", rope.kv_heads);
  const std::vector<TensorExpr> angles = rope.declare_angles();
  const ArgumentOptions of_cache{.hint = "k_cache and v_cache are both of q's type, or both e4m3"};
  const TensorExpr k_cache = rope.has_rows(op.in_out("k_cache", rope.form.cache_type, cache, of_cache));
  const TensorExpr v_cache = rope.has_rows(op.in_out("v_cache", rope.form.cache_type, cache, of_cache));
  const TensorExpr slots = op.input("slots", rope.form.index_type, {rope.tokens}, {.hint = "it is like positions"});
  const TensorExpr q_out = rope.output("q_out", rope.heads, "q");
  std::vector<LaunchOperand> arguments{q, k, angles[0], angles[1], angles[2], q_out, v, k_cache, v_cache, slots};
  if (rope.form.cache_type == e4m3) {
    arguments.emplace_back(op.scalar("k_scale", f32, {.fallback = "1", .help = "divides the keys", .least = 1e-20}));
    arguments.emplace_back(op.scalar("v_scale", f32, {.fallback = "1", .help = "divides the values", .least = 1e-20}));
  }
  op.on_call([&] { rope.launch(arguments); });
}

const Export kRope("rope", define_rope<false>, rope_options(RopeKind::forward));
const Export kRopeBackward("rope_backward", define_rope<true>, rope_options(RopeKind::backward));
const Export kRopeAppend("rope_append", define_rope_append, rope_options(RopeKind::append));

void run_rope(const Operation& operation, const Device& device, const LaunchOptions& launch, const RopeAngles& angles,
              Tensors tensors, Keys keys = {}) {
  tensors.insert({{"cos", angles.cos}, {"sin", angles.sin}, {"positions", angles.positions}});
  keys.values["interleaved"] = angles.interleaved ? "1" : "0";
  run(operation, device, launch, tensors, keys);
}

}  // namespace

void rope(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const RopeAngles& angles,
          const Tensor& q_out, const Tensor& k_out) {
  static const Operation& operation = operation_named("rope");
  run_rope(operation, device, launch, angles, {{"q", q}, {"k", k}, {"q_out", q_out}, {"k_out", k_out}});
}

void rope_backward(const Device& device, const LaunchOptions& launch, const Tensor& dq_out, const Tensor& dk_out,
                   const RopeAngles& angles, const Tensor& dq, const Tensor& dk) {
  static const Operation& operation = operation_named("rope_backward");
  run_rope(operation, device, launch, angles, {{"dq_out", dq_out}, {"dk_out", dk_out}, {"dq", dq}, {"dk", dk}});
}

void rope_append(const Device& device, const LaunchOptions& launch, const Tensor& q, const Tensor& k, const Tensor& v,
                 const RopeAngles& angles, const CacheSlots& cache, const Tensor& q_out) {
  static const Operation& operation = operation_named("rope_append");
  const Tensors tensors{{"q", q},
                        {"k", k},
                        {"v", v},
                        {"k_cache", cache.k_cache},
                        {"v_cache", cache.v_cache},
                        {"slots", cache.slots},
                        {"q_out", q_out}};
  Keys keys;
  add_cache_scales(keys, operation, tensors, cache.k_scale, cache.v_scale);
  run_rope(operation, device, launch, angles, tensors, keys);
}

}  // namespace heddle
