// The faked GPU's command processor. It follows the driver's packets and does their small copies,
// which is how a job reports its serial number. It skips large copies, and only counts shaders.
#pragma once

#include <stdint.h>

// These GPU addresses now lie at `offset` in the file that is the GPU's memory.
void commands_map(uint64_t address, uint64_t bytes, uint64_t offset);

// Returns the count of dispatches.
uint32_t commands_run(int memory, uint64_t address, uint32_t words);
