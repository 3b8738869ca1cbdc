#pragma once

// The language, and the tile library that is built on it.
#include "heddle/dsl.h"
#include "heddle/tile/elementwise.h"
#include "heddle/tile/fragment.h"
#include "heddle/tile/layout.h"
#include "heddle/tile/pipeline.h"
#include "heddle/tile/scheduler.h"
#include "heddle/tile/tile_store.h"
#include "heddle/tile/tma.h"
#include "heddle/tile/wgmma.h"
