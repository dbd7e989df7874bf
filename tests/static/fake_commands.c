#include "tests/static/fake_commands.h"

#include "runtime/base/common.h"

#include <assert.h>
#include <unistd.h>

// Of Mesa's src/amd/common/sid.h.
enum { PACKET_DISPATCH = 0x15, PACKET_JUMP = 0x3f, PACKET_COPY = 0x50, PADDING_COUNT = 0x3fff };
enum { COPY_TO_NOWHERE = 2, COPY_BYTES_MAX = 4096, JUMP_CHAINS = 1 << 20 };

static struct mapping {
    uint64_t address, bytes, offset;
} mappings[1 << 16];
static uint32_t mapping_count;

void commands_map(uint64_t address, uint64_t bytes, uint64_t offset)
{
    uint32_t i = __atomic_fetch_add(&mapping_count, 1, __ATOMIC_RELAXED);
    assert(i < COUNT_OF(mappings));
    mappings[i] = (struct mapping){address, bytes, offset};
}

// Addresses have 48 bits, and the latest mapping of one holds. One with none is a page fault.
static off_t offset_of(uint64_t address, uint64_t bytes)
{
    for (uint32_t i = mapping_count;; i--) {
        assert(i > 0);
        const struct mapping *mapping = &mappings[i - 1];
        uint64_t within = (address - mapping->address) % (1ULL << 48);
        if (within + bytes <= mapping->bytes)
            return (off_t)(mapping->offset + within);
    }
}

static uint64_t address_at(const uint32_t *words)
{
    return (uint64_t)words[1] << 32 | words[0];
}

static void copy(int memory, const uint32_t *packet)
{
    uint8_t bytes[COPY_BYTES_MAX];
    uint32_t count = packet[6] % (1 << 26);
    bool prefetch = (packet[1] >> 20 & 3) == COPY_TO_NOWHERE;
    if (prefetch || count == 0 || count > sizeof bytes)
        return;
    bool copied = pread(memory, bytes, count, offset_of(address_at(&packet[2]), count)) == count &&
                  pwrite(memory, bytes, count, offset_of(address_at(&packet[4]), count)) == count;
    assert(copied);
}

uint32_t commands_run(int memory, uint64_t address, uint32_t words)
{
    uint32_t dispatches = 0;
    while (words > 0) {
        uint32_t packet[7];
        ssize_t read = pread(memory, packet, sizeof packet, offset_of(address, sizeof *packet));
        uint32_t kind = packet[0] >> 8 & 0xff, count = packet[0] >> 16 & PADDING_COUNT;
        uint32_t length = count == PADDING_COUNT ? 1 : count + 2;
        assert(read == sizeof packet && packet[0] >> 30 == 3 && length <= words);
        address += length * sizeof *packet;
        words -= length;
        dispatches += kind == PACKET_DISPATCH;
        if (kind == PACKET_COPY)
            copy(memory, packet);
        if (kind == PACKET_JUMP && packet[3] & JUMP_CHAINS) {
            address = address_at(&packet[1]);
            words = packet[3] % JUMP_CHAINS;
        }
    }
    return dispatches;
}
