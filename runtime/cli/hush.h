#pragma once

#include "runtime/watch/errand.h"

// If the kernel prints to --serial, this errand holds back all but its emergencies until the asker
// closes its pipe, or dies.
bool hush_kernel(const struct errand_call *call, struct error *error);
