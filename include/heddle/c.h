#ifndef HEDDLE_C_H
#define HEDDLE_C_H

/* Bundles and artifacts from C11, with DLPack tensors. Link heddle::runtime, or -lheddle_runtime.
 *
 * Every call that can fail returns a status, and none lets an exception out. Any thread may make any call, and threads
 * may share a bundle or a function. Later releases add to this header, and change nothing that is in it. */

#include <stddef.h>
#include <stdint.h>

/* Your own copy of dlpack.h, of any version, comes first. */
#if defined(__has_include) && !defined(DLPACK_DLPACK_H_)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif
#ifndef DLPACK_DLPACK_H_
#include "heddle/third_party/dlpack.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(performance-enum-size): C11 cannot name an enum's base type. */

typedef enum heddle_status {
  HEDDLE_OK = 0,
  /* An argument does not fit, or the GPU refused the work. */
  HEDDLE_ERROR = 1,
  /* The bundle cannot be read: it is missing, damaged, or from a newer Heddle. */
  HEDDLE_BAD_BUNDLE = 2,
  /* There is no driver or no such GPU, or the bundle has no code for it. */
  HEDDLE_BAD_DEVICE = 3,
  /* A size is outside the bundle's ranges, or it has no kernel for a tensor's layout. */
  HEDDLE_OUT_OF_RANGE = 4,
  /* The host has run out of memory. */
  HEDDLE_OUT_OF_MEMORY = 5,
  /* A bug in Heddle. */
  HEDDLE_INTERNAL_ERROR = 6
} heddle_status;

/* The cause of the calling thread's last failure. It lasts until that thread's next one. */
const char* heddle_last_error(void);
/* The release of the library that is loaded, such as "0.2.0". */
const char* heddle_version(void);

/* A bundle or an artifact, in host memory. Opening one needs no GPU. */
typedef struct heddle_bundle heddle_bundle;

heddle_status heddle_bundle_from_file(const char* path, heddle_bundle** bundle);
/* The bytes need no alignment, and need not outlive the call. */
heddle_status heddle_bundle_from_bytes(const void* bytes, size_t size, heddle_bundle** bundle);
/* Null is allowed. Functions that were loaded from it stay valid. */
void heddle_bundle_free(heddle_bundle* bundle);

/* "gemm(in a: bf16[m..., k], in b: bf16[n, k], out c: bf16[m..., n])". It lasts as long as the bundle. */
const char* heddle_bundle_signature(const heddle_bundle* bundle);

typedef enum heddle_parameter_kind {
  HEDDLE_INPUT = 0,
  HEDDLE_OUTPUT = 1,
  HEDDLE_IN_OUT = 2,
  HEDDLE_SCALAR = 3
} heddle_parameter_kind;

typedef struct heddle_parameter {
  /* It lasts as long as the bundle. */
  const char* name;
  heddle_parameter_kind kind;
  DLDataType type;
} heddle_parameter;

size_t heddle_bundle_parameter_count(const heddle_bundle* bundle);
heddle_status heddle_bundle_parameter(const heddle_bundle* bundle, size_t index, heddle_parameter* parameter);

typedef enum heddle_argument_kind { HEDDLE_TENSOR = 0, HEDDLE_INTEGER = 1, HEDDLE_REAL = 2 } heddle_argument_kind;

/* One argument: {.tensor = &a}, {HEDDLE_INTEGER, .integer = 4} or {HEDDLE_REAL, .real = 1e-5}. */
typedef struct heddle_argument {
  heddle_argument_kind kind;
  const DLTensor* tensor;
  int64_t integer;
  double real;
} heddle_argument;

enum { HEDDLE_MAX_RANK = 8 };

/* The shape of the output that is parameter `index`, from all arguments but the outputs, in order. Their addresses may
 * be null. `sm_count` matters only to a shape that depends on the device's number of SMs. */
heddle_status heddle_bundle_output_shape(const heddle_bundle* bundle, const heddle_argument* inputs, size_t count,
                                         int sm_count, size_t index, int64_t shape[HEDDLE_MAX_RANK], int* rank);

/* A bundle's kernels, loaded on one GPU. */
typedef struct heddle_function heddle_function;

/* It uses the calling thread's current context if that is on this GPU, and otherwise the primary one. */
heddle_status heddle_function_load(const heddle_bundle* bundle, int gpu, heddle_function** function);
/* Null is allowed. It waits for the GPU, so do not call it during a graph capture, nor while such a graph is in use. */
void heddle_function_free(heddle_function* function);

/* Zeros give the default stream and stream-ordered scratch. */
typedef struct heddle_launch_options {
  /* A CUstream or a cudaStream_t. */
  void* stream;
  /* Device memory of heddle_function_scratch_bytes, aligned to 256. */
  void* scratch;
  int64_t scratch_bytes;
  /* Caps the number of SMs that the kernels see. */
  int max_sms;
} heddle_launch_options;

/* Checks the arguments, which follow the order of the signature, and queues the kernels. Scalars that have a default
 * may be left off the end. `options` may be null. It allocates nothing on the host, and can be captured in a graph. */
heddle_status heddle_function_launch(const heddle_function* function, const heddle_argument* arguments, size_t count,
                                     const heddle_launch_options* options);
/* The device memory that such a launch needs for its temporaries and scratch. */
heddle_status heddle_function_scratch_bytes(const heddle_function* function, const heddle_argument* arguments,
                                            size_t count, const heddle_launch_options* options, int64_t* bytes);

/* NOLINTEND(performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif
