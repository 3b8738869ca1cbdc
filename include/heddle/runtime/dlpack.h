#pragma once

// Tensors from DLPack. This header does not include dlpack.h: the caller's copy, of any version, will do.

#include <cstdint>

#include "heddle/runtime/tensor.h"

namespace heddle {

namespace detail {

struct DlpackFields {
  void* data;
  int device_type, device_id, rank, code, bits, lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

Tensor from_dlpack_fields(const DlpackFields& fields);

}  // namespace detail

/// A view of the memory of a `DLTensor`, which stays its owner's. It allocates nothing. Throws `Error` for a device,
/// a type or a rank that Heddle does not have.
template <class DLTensor>
Tensor from_dlpack(const DLTensor& tensor) {
  return detail::from_dlpack_fields({tensor.data, static_cast<int>(tensor.device.device_type), tensor.device.device_id,
                                     tensor.ndim, tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes,
                                     tensor.shape, tensor.strides, tensor.byte_offset});
}

}  // namespace heddle
