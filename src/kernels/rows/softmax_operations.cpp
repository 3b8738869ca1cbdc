// The definitions of softmax, cross_entropy and their gradients, and their C++ calls.

#include <array>

#include "src/kernels/rows/declaration.h"

namespace heddle {

using namespace kernels;

namespace {

void define_softmax(OperationSignature& op) {
  RowDeclaration row(op, "softmax", "x");
  row.declare_config();
  const TensorExpr y = row.output("y", {"x"});
  op.on_call([&] {
    row.align_with({y});
    row.configure(true);
    op.launch({record_softmax, row.form}, row.x, y);
  });
}

void define_softmax_backward(OperationSignature& op) {
  RowDeclaration row(op, "softmax_backward", "y");
  row.declare_config("backward_config");
  row.form.inputs = 2;
  const TensorExpr dy = op.input("dy", row.form.type, {row.rows, row.cols});
  const TensorExpr dx = row.output("dx", {"y", "dy"});
  op.on_call([&] {
    row.align_with({dy, dx});
    row.configure(true);
    op.launch({record_softmax_backward, row.form}, row.x, dy, dx);
  });
}

void define_cross_entropy(OperationSignature& op) {
  RowDeclaration row(op, "cross_entropy", "logits");
  row.declare_config();
  const TensorExpr labels = op.input("labels", i64, {row.rows});
  const TensorExpr loss = op.output("loss", f32, {row.rows});
  op.on_call([&] {
    row.align_with({});
    row.configure(false);
    op.launch({record_cross_entropy, row.form}, row.x, labels, loss);
  });
}

void define_cross_entropy_backward(OperationSignature& op) {
  RowDeclaration row(op, "cross_entropy_backward", "logits");
  row.declare_config("backward_config");
  const TensorExpr labels = op.input("labels", i64, {row.rows});
  const TensorExpr dloss = op.input("dloss", f32, {row.rows});
  const TensorExpr dlogits = row.output("dlogits", {"logits"});
  op.on_call([&] {
    row.align_with({dlogits});
    row.configure(true);
    op.launch({record_cross_entropy_backward, row.form}, row.x, labels, dloss, dlogits);
  });
}

const Export kSoftmax("softmax", define_softmax, softmax_options());
const Export kSoftmaxBackward("softmax_backward", define_softmax_backward, softmax_backward_options());
const Export kCrossEntropy("cross_entropy", define_cross_entropy, cross_entropy_options());
const Export kCrossEntropyBackward("cross_entropy_backward", define_cross_entropy_backward,
                                   cross_entropy_backward_options());

Dispatcher softmax_dispatcher(const Target& target, const Tensor& x, const RowOptions& options) {
  static const Operation& operation = operation_named("softmax");
  return {operation, target, config_keys(options.config), {{"x", x}}};
}

Dispatcher cross_entropy_dispatcher(const Target& target, const Tensor& logits, const RowOptions& options) {
  static const Operation& operation = operation_named("cross_entropy");
  return {operation, target, config_keys(options.config), {{"logits", logits}}};
}

}  // namespace

Call softmax_call(const Target& target, const Tensor& x, const Tensor& y, const RowOptions& options) {
  return softmax_dispatcher(target, x, options).calls(std::array<Argument, 2>{x, y}).at(0);
}

Call cross_entropy_call(const Target& target, const Tensor& logits, const Tensor& labels, const Tensor& loss,
                        const RowOptions& options) {
  return cross_entropy_dispatcher(target, logits, options).calls(std::array<Argument, 3>{logits, labels, loss}).at(0);
}

void softmax(const Device& device, const LaunchOptions& launch, const Tensor& x, const Tensor& y,
             const RowOptions& options) {
  softmax_dispatcher(device.target(), x, options).launch(device, launch, std::array<Argument, 2>{x, y});
}

void cross_entropy(const Device& device, const LaunchOptions& launch, const Tensor& logits, const Tensor& labels,
                   const Tensor& loss, const RowOptions& options) {
  cross_entropy_dispatcher(device.target(), logits, options)
      .launch(device, launch, std::array<Argument, 3>{logits, labels, loss});
}

void softmax_backward(const Device& device, const LaunchOptions& launch, const Tensor& y, const Tensor& dy,
                      const Tensor& dx) {
  static const Operation& operation = operation_named("softmax_backward");
  run(operation, device, launch, {{"y", y}, {"dy", dy}, {"dx", dx}});
}

void cross_entropy_backward(const Device& device, const LaunchOptions& launch, const Tensor& logits,
                            const Tensor& labels, const Tensor& dloss, const Tensor& dlogits) {
  static const Operation& operation = operation_named("cross_entropy_backward");
  run(operation, device, launch, {{"logits", logits}, {"labels", labels}, {"dloss", dloss}, {"dlogits", dlogits}});
}

}  // namespace heddle
