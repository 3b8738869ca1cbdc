#pragma once

// The library's tuned operations, and all that it takes to launch them.
#include "heddle/heddle.h"
#include "heddle/kernels/attention.h"
#include "heddle/kernels/attention_variant.h"
#include "heddle/kernels/gemm.h"
#include "heddle/kernels/grouped_gemm.h"
#include "heddle/kernels/int4_gemm.h"
#include "heddle/kernels/operation.h"
#include "heddle/kernels/paged_attention.h"
#include "heddle/kernels/rope.h"
#include "heddle/kernels/rows.h"
#include "heddle/kernels/sample.h"
