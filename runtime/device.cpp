#include "heddle/runtime/device.h"

#include <algorithm>
#include <cstring>

#include "runtime/backend.h"
#include "runtime/support.h"

namespace heddle {

using namespace detail;

namespace {

Backend& owner_of(const std::shared_ptr<Backend>& backend) {
  if (!backend) fail("this buffer has no memory; make buffers with Device::allocate");
  return *backend;
}

Handle made(const Handle& handle, const char* what, const char* maker) {
  if (!handle) fail("this {} is empty; make it with Device::{}", what, maker);
  return handle;
}

}  // namespace

void Buffer::write_bytes(std::span<const uint8_t> bytes) const {
  if (std::ssize(bytes) != span_bytes()) {
    fail("cannot write {} bytes to a {}{} buffer of {} bytes", bytes.size(), type, shape(), span_bytes());
  }
  if (!bytes.empty()) owner_of(backend_).write(data, bytes.data(), bytes.size());
}

std::vector<uint8_t> Buffer::read_bytes() const {
  std::vector<uint8_t> bytes(span_bytes());
  if (!bytes.empty()) owner_of(backend_).read(bytes.data(), data, bytes.size());
  return bytes;
}

void Buffer::write(const std::vector<double>& values) const {
  if (std::ssize(values) != size()) fail("cannot write {} values to a buffer of shape {}", values.size(), shape());
  std::vector<uint8_t> bytes(span_bytes());
  const size_t width = type.bits();
  for (size_t index = 0; index < values.size(); ++index) {
    const uint64_t bits = encode(type, values[index]);
    if (width < 8) {
      bytes[index * width / 8] |= bits << (index * width % 8);
    } else {
      std::memcpy(&bytes[index * width / 8], &bits, width / 8);
    }
  }
  write_bytes(bytes);
}

std::vector<double> Buffer::read() const {
  const std::vector<uint8_t> bytes = read_bytes();
  std::vector<double> values(size());
  const size_t width = type.bits();
  for (size_t index = 0; index < values.size(); ++index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * width / 8], type.bytes());
    values[index] = decode(type, (bits >> (index * width % 8)) & low_bits(type.bits()));
  }
  return values;
}

void Buffer::fill_bytes(uint8_t byte) const {
  if (span_bytes() > 0) owner_of(backend_).fill(data, byte, span_bytes());
}

const std::string& Device::name() const { return backend_->name; }
const Target& Device::target() const { return backend_->target; }
bool Device::is_simulated() const { return backend_->location == Tensor::kHost; }

Buffer Device::allocate(DType type, const Shape& shape) const {
  Buffer buffer;
  static_cast<Tensor&>(buffer) = Tensor(nullptr, type, shape, {}, backend_->location);
  buffer.backend_ = backend_;
  if (buffer.span_bytes() > 0) buffer.owner_ = backend_->allocate(buffer.span_bytes());
  buffer.data = buffer.owner_.get();
  return buffer;
}

Buffer Device::upload(DType type, const Shape& shape, const std::vector<double>& values) const {
  Buffer buffer = allocate(type, shape);
  buffer.write(values);
  return buffer;
}

Stream Device::create_stream() const {
  Stream stream;
  stream.owner_ = backend_->create_stream();
  stream.handle_ = static_cast<CUstream_st*>(stream.owner_.get());
  return stream;
}

Event Device::record_event(const Stream& stream) const {
  Event event;
  event.handle_ = backend_->record(stream.handle());
  return event;
}

void Device::wait(const Stream& stream, const Event& event) const {
  backend_->wait(stream.handle(), made(event.handle_, "event", "record_event"));
}

double Device::milliseconds(const Event& start, const Event& end) const {
  return backend_->milliseconds(made(start.handle_, "event", "record_event"),
                                made(end.handle_, "event", "record_event"));
}

void Device::synchronize(const Stream& stream) const { backend_->synchronize(stream.handle()); }
void Device::synchronize() const { backend_->synchronize(); }

Graph Device::capture(const Stream& stream, const std::function<void()>& work) const {
  if (!stream.handle()) fail("the default stream cannot be captured; use one from Device::create_stream");
  Graph graph;
  graph.handle_ = backend_->capture(stream.handle(), work);
  return graph;
}

void Device::replay(const Stream& stream, const Graph& graph) const {
  backend_->replay(stream.handle(), made(graph.handle_, "graph", "capture"));
}

}  // namespace heddle
