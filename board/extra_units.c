// A stock kernel has no switch for these units, but amdgpu's debugfs writes any register. The
// file's offset names the register and the shader array: see amdgpu_debugfs_process_reg_op().
#include "board/extra_units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// In words: a segment's base in cyan_skillfish_ip_offset.h, plus gc_10_1_0_offset.h.
enum {
    CC_GC_SHADER_ARRAY_CONFIG = 0x1260 + 0x100f,
    SPI_PG_ENABLE_STATIC_WGP_MASK = 0x1260 + 0x1277,
    RLC_PG_ALWAYS_ON_WGP_MASK = 0xa000 + 0x4c53,
};

enum { SHADER_ARRAYS = 4, ALL_PAIRS = 0x1f }; // an array has five pairs of units

struct masks {
    uint32_t inactive, routed, powered;
};

static const struct masks ALL = {0, ALL_PAIRS, ALL_PAIRS}, STOCK = {0xfff80000, 0x07, 0x03};

static off_t offset_of(uint32_t word, uint64_t array)
{
    const uint64_t banked = 1ULL << 62, engine = array / 2, half = array % 2, every_unit = 0x3ff;
    return (off_t)(banked | every_unit << 44 | half << 34 | engine << 24 | (uint64_t)word * 4);
}

static bool put(int registers, uint32_t word, unsigned array, uint32_t value)
{
    return pwrite(registers, &value, sizeof value, offset_of(word, array)) == sizeof value;
}

static bool set_array(int registers, unsigned array, struct masks masks, struct error *error)
{
    uint32_t routed;
    if (!put(registers, CC_GC_SHADER_ARRAY_CONFIG, array, masks.inactive) ||
        !put(registers, SPI_PG_ENABLE_STATIC_WGP_MASK, array, masks.routed) ||
        !put(registers, RLC_PG_ALWAYS_ON_WGP_MASK, array, masks.powered) ||
        pread(registers, &routed, sizeof routed, offset_of(SPI_PG_ENABLE_STATIC_WGP_MASK, array)) !=
            sizeof routed)
        return FAIL(error, "--extra-cus: cannot reach the GPU's registers: %s", strerror(errno));
    if ((routed & ALL_PAIRS) != masks.routed)
        return FAIL(error, "--extra-cus: shader array %u kept the mask %#x; reboot without it",
                    array, routed);
    return true;
}

static bool set_arrays(const struct card *card, struct masks masks, struct error *error)
{
    if (!card->board->has_extra_units)
        return FAIL(error, "--extra-cus is for the BC-250; this GPU has none");
    char path[sizeof card->folder];
    snprintf(path, sizeof path, "%s/sys/kernel/debug/dri/%s/amdgpu_regs", card->root,
             card->address);
    int registers = open(path, O_RDWR | O_CLOEXEC);
    if (registers < 0)
        return FAIL(error, "--extra-cus needs root, debugfs and Secure Boot off: %s: %s", path,
                    strerror(errno));
    bool done = true;
    for (unsigned array = 0; done && array < SHADER_ARRAYS; array++)
        done = set_array(registers, array, masks, error);
    close(registers);
    return done;
}

bool extra_units_enable(const struct card *card, struct error *error)
{
    return set_arrays(card, ALL, error);
}

bool extra_units_disable(const struct card *card, struct error *error)
{
    return set_arrays(card, STOCK, error);
}
