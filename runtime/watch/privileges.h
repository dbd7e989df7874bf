#pragma once

#include "runtime/base/error.h"

// For good: root becomes `nobody`, and anyone loses all capabilities and the means to gain more.
bool privileges_drop(struct error *error);
