#pragma once

// The language: values, control flow, memory, threads and barriers.
#include "heddle/dsl/async_write.h"
#include "heddle/dsl/barrier.h"
#include "heddle/dsl/control.h"
#include "heddle/dsl/debug.h"
#include "heddle/dsl/dependent_launch.h"
#include "heddle/dsl/devices.h"
#include "heddle/dsl/instruction.h"
#include "heddle/dsl/launch.h"
#include "heddle/dsl/math.h"
#include "heddle/dsl/packed.h"
#include "heddle/dsl/record.h"
#include "heddle/dsl/shared.h"
#include "heddle/dsl/threads.h"
#include "heddle/dsl/value.h"
#include "heddle/dsl/variable.h"
#include "heddle/dsl/view.h"
