// The one place where the ordinary and the static executable differ.
#pragma once

#include "runtime/base/error.h"

// Makes Vulkan's global functions callable.
bool gpu_driver_open(struct error *error);
