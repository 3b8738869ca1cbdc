// A Llama's MLP for train.py, with SwiGLU and its gradient in the epilogues of the GEMMs beside them:
//
//   g = x * gate^T,  u = x * up^T,  h = silu(g) * u,  y = h * down^T
//
// The forward pass saves h's two derivatives in place of g and u, so the backward epilogue only multiplies.

#include "heddle/heddle.h"

namespace hd = heddle;

namespace {

hd::Kernel swiglu(const hd::Target& target) {
  return hd::record("swiglu", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m"), n = sig.dim("n", {.multiple_of = 8}), k = sig.dim("k", {.multiple_of = 8});
    auto x = sig.input("x", hd::bf16, {m, k});
    auto gate = sig.input("gate", hd::bf16, {n, k}), up = sig.input("up", hd::bf16, {n, k});
    auto h = sig.output("h", hd::bf16, {m, n});
    auto dh_dg = sig.output("dh_dg", hd::bf16, {m, n}), dh_du = sig.output("dh_du", hd::bf16, {m, n});

    const hd::Mainloop loop(x, gate, {.second_b = up});
    loop.run(loop.dense_tiles(), [&](const hd::Tile& part, const hd::Fragment& sums) {
      const int64_t width = sums.shape()[1] / 2;
      auto g = sums(hd::all, hd::chunk(0, width)), u = sums(hd::all, hd::chunk(1, width));
      auto sigmoid = hd::approx::reciprocal(1 + hd::approx::exp(-g));
      auto silu = g * sigmoid;
      loop.store((silu * u).to(hd::bf16), h(part.rows, part.cols));
      loop.store(((sigmoid + silu * (1 - sigmoid)) * u).to(hd::bf16), dh_dg(part.rows, part.cols));
      loop.store(silu.to(hd::bf16), dh_du(part.rows, part.cols));
    });
  });
}

/// dh = dy * down stays in registers.
hd::Kernel swiglu_backward(const hd::Target& target) {
  return hd::record("swiglu_backward", target, [&](hd::Signature& sig) {
    auto m = sig.dim("m"), n = sig.dim("n", {.multiple_of = 8}), k = sig.dim("k", {.multiple_of = 8});
    auto dy = sig.input("dy", hd::bf16, {m, k}), down = sig.input("down", hd::bf16, {k, n});
    auto dh_dg = sig.input("dh_dg", hd::bf16, {m, n}, {.alignment = 16});
    auto dh_du = sig.input("dh_du", hd::bf16, {m, n}, {.alignment = 16});
    auto dg = sig.output("dg", hd::bf16, {m, n}), du = sig.output("du", hd::bf16, {m, n});

    // With ping-pong, one warpgroup multiplies while the other waits for the epilogue's loads.
    const hd::Mainloop loop(dy, down.transposed(), {.tile = {128, 128}, .ping_pong = target.has(hd::Feature::wgmma)});
    loop.run(loop.dense_tiles(), [&](const hd::Tile& part, const hd::Fragment& sum) {
      auto dh = sum.to(hd::bf16);
      loop.store(dh * hd::load(dh_dg(part.rows, part.cols), dh.layout()), dg(part.rows, part.cols));
      loop.store(dh * hd::load(dh_du(part.rows, part.cols), dh.layout()), du(part.rows, part.cols));
    });
  });
}

/// The sizes and the inputs that both passes have.
struct Mlp {
  explicit Mlp(hd::OperationSignature& op)
      : m(op.dim("m", {.leading = true})),
        n(op.dim("n", {.multiple_of = 8})),
        k(op.dim("k", {.multiple_of = 8})),
        x(op.input("x", hd::bf16, {m, k})),
        gate(op.input("gate", hd::bf16, {n, k})),
        up(op.input("up", hd::bf16, {n, k})),
        down(op.input("down", hd::bf16, {k, n})) {}

  hd::SizeExpr m, n, k;
  hd::TensorExpr x, gate, up, down;
};

/// The outputs after y are there for autograd to save.
void mlp(hd::OperationSignature& op) {
  const auto [m, n, k, x, gate, up, down] = Mlp(op);
  auto y = op.output("y", hd::bf16, {m, k}), h = op.output("h", hd::bf16, {m, n});
  auto dh_dg = op.output("dh_dg", hd::bf16, {m, n}), dh_du = op.output("dh_du", hd::bf16, {m, n});
  op.launch({swiglu}, x, gate, up, h, dh_dg, dh_du);
  op.call(hd::operation_named("gemm"), {{"a", h}, {"b", down}, {"c", y}});
}

void mlp_backward(hd::OperationSignature& op) {
  const auto [m, n, k, x, gate, up, down] = Mlp(op);
  auto dy = op.input("dy", hd::bf16, {m, k}), h = op.input("h", hd::bf16, {m, n});
  auto dh_dg = op.input("dh_dg", hd::bf16, {m, n}), dh_du = op.input("dh_du", hd::bf16, {m, n});
  auto dx = op.output("dx", hd::bf16, {m, k}), dgate = op.output("dgate", hd::bf16, {n, k});
  auto dup = op.output("dup", hd::bf16, {n, k}), ddown = op.output("ddown", hd::bf16, {k, n});
  auto dg = op.temporary(hd::bf16, {m, n}), du = op.temporary(hd::bf16, {m, n});

  op.launch({swiglu_backward}, dy, down, dh_dg, dh_du, dg, du);
  const auto& gemm = hd::operation_named("gemm");
  op.call(gemm, {{"a", dy.transposed()}, {"b", h.transposed()}, {"c", ddown}});
  op.call(gemm, {{"a", dg.transposed()}, {"b", x.transposed()}, {"c", dgate}});
  op.call(gemm, {{"a", du.transposed()}, {"b", x.transposed()}, {"c", dup}});
  op.call(gemm, {{"a", dg}, {"b", gate.transposed()}, {"c", dx}});
  op.call(gemm, {{"a", du}, {"b", up.transposed()}, {"residual", dx}, {"c", dx}});
}

const hd::Export kMlp("mlp", mlp, {.gradient = "mlp_backward"});
const hd::Export kMlpBackward("mlp_backward", mlp_backward);

}  // namespace
