// What a bug report needs to know of this machine. None of it names the machine or its owner.
#pragma once

#include "runtime/base/settings.h"

void machine_describe(const struct settings *settings);

// What the kernel says is in use. `engine` is 0 if there is none.
void machine_print_memory(const struct settings *settings, int engine);

// What `tune` has found here.
void machine_print_profiles(const struct settings *settings);
