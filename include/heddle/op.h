#pragma once

// Operations: defining them, exporting them, calling them and shipping them.
#include "heddle/op/ahead_of_time.h"
#include "heddle/op/dispatcher.h"
#include "heddle/op/expression.h"
#include "heddle/op/host_tensor.h"
#include "heddle/op/keys.h"
#include "heddle/op/operation.h"
#include "heddle/op/plugin.h"
#include "heddle/op/registry.h"
#include "heddle/op/signature.h"
#include "heddle/op/tune.h"
