#pragma once

#include <stdint.h>
#include <sys/random.h>

// Nobody can foretell them.
static inline uint64_t random_bits(void)
{
    uint64_t bits = 0;
    while (getrandom(&bits, sizeof bits, 0) < 0)
        continue; // only a signal, before the kernel has gathered its first entropy
    return bits;
}
