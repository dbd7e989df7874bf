#pragma once

#include "runtime/watch/errand.h"

// What the console's commands do in a fork of watch.
extern const struct errand errands[ERRAND_COUNT];
