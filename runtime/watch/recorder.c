#include "runtime/watch/recorder.h"

#include "runtime/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

_Static_assert(sizeof(struct entry) == 256, "an entry never straddles two sectors");

static const char heading[sizeof(struct entry)] = "Trivet flight recorder, format 1\n";

enum { RING_BYTES = RECORDER_ENTRIES * sizeof(struct entry) };

static uint64_t checksum_of(const struct entry *entry)
{
    return XXH3_64bits((const char *)entry + sizeof entry->checksum,
                       sizeof *entry - sizeof entry->checksum);
}

// Returns how many entries were damaged.
static uint32_t sift(struct recorder *recorder)
{
    static const struct entry blank;
    uint32_t damaged = 0;
    for (uint32_t i = 0; i < RECORDER_ENTRIES; i++) {
        struct entry *entry = &recorder->ring[i];
        if (entry->checksum != checksum_of(entry) || entry->number % RECORDER_ENTRIES != i ||
            entry->kind >= ENTRY_KIND_COUNT || entry->text[sizeof entry->text - 1]) {
            damaged += memcmp(entry, &blank, sizeof blank) != 0;
            *entry = blank;
        } else if (entry->number > recorder->last) {
            recorder->last = recorder->saved = entry->number;
            recorder->mark = entry->mark;
        }
    }
    return damaged;
}

static bool put(int file, const void *bytes, size_t size, off_t offset)
{
    errno = ENOSPC; // a short write sets none
    return pwrite(file, bytes, size, offset) == (ssize_t)size;
}

static bool take_file(struct recorder *recorder, const char *path, struct error *error)
{
    if (!files_make_folders(path, error))
        return false;
    struct stat status;
    recorder->file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (recorder->file < 0 || fstat(recorder->file, &status) != 0)
        return FAIL(error, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return FAIL(error, "%s is no plain file", path);
    if (flock(recorder->file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return FAIL(error, "another service is using %s; give each its own --state-dir", path);
    return true;
}

// A new or damaged file is written in full, which also claims its space while the disk has some.
static bool read_file(struct recorder *recorder, const char *path, bool *damaged,
                      struct error *error)
{
    char found[sizeof heading] = "";
    bool is_new = pread(recorder->file, found, sizeof found, 0) == 0;
    bool whole = pread(recorder->file, recorder->ring, RING_BYTES, sizeof heading) == RING_BYTES &&
                 memcmp(found, heading, sizeof heading) == 0;
    *damaged = (sift(recorder) > 0 || !whole) && !is_new;
    if (!is_new && !*damaged)
        return true;
    return (put(recorder->file, heading, sizeof heading, 0) &&
            put(recorder->file, recorder->ring, RING_BYTES, sizeof heading) &&
            ftruncate(recorder->file, sizeof heading + RING_BYTES) == 0) ||
           FAIL(error, "cannot write %s: %s", path, strerror(errno));
}

bool recorder_open(struct recorder *recorder, struct arena *arena, const char *folder,
                   struct error *warning)
{
    *recorder = (struct recorder){.ring = TAKE(arena, struct entry, RECORDER_ENTRIES), .file = -1};
    char path[2 * SETTING_TEXT_MAX];
    snprintf(path, sizeof path, "%s/recorder", folder);
    bool damaged;
    if (take_file(recorder, path, warning) && read_file(recorder, path, &damaged, warning))
        return !damaged || FAIL(warning, "%s was damaged; its whole entries are kept", path);
    if (recorder->file >= 0)
        close(recorder->file);
    recorder->file = -1;
    return FAIL_IN(warning, "the flight recorder will not outlast this run");
}

// Others' text is later shown on a terminal, so only printable ASCII is kept.
void recorder_add(struct recorder *recorder, enum entry_kind kind, const char *text)
{
    do {
        struct entry *entry = &recorder->ring[++recorder->last % RECORDER_ENTRIES];
        *entry = (struct entry){
            .number = recorder->last,
            .time = time(NULL),
            .mark = recorder->mark,
            .kind = (uint8_t)kind,
        };
        for (size_t i = 0; *text && i < sizeof entry->text - 1; i++, text++)
            entry->text[i] = (char)(*text >= ' ' && *text <= '~' ? *text : '?');
        entry->checksum = checksum_of(entry);
    } while (*text);
}

static uint64_t oldest_number(const struct recorder *recorder)
{
    return recorder->last - LESSER(recorder->last, RECORDER_ENTRIES) + 1;
}

bool recorder_save(const struct recorder *recorder)
{
    for (uint64_t number = GREATER(recorder->saved + 1, oldest_number(recorder));
         number <= recorder->last; number++) {
        size_t place = number % RECORDER_ENTRIES;
        if (!put(recorder->file, &recorder->ring[place], sizeof(struct entry),
                 (off_t)(sizeof heading + place * sizeof(struct entry))))
            return false;
    }
    return fdatasync(recorder->file) == 0;
}

static const struct entry *entry_if(const struct recorder *recorder, uint64_t number,
                                    unsigned kinds)
{
    const struct entry *entry = &recorder->ring[number % RECORDER_ENTRIES];
    return entry->number == number && (kinds >> entry->kind & 1) ? entry : NULL;
}

uint32_t recorder_print(const struct recorder *recorder, unsigned kinds, uint32_t count)
{
    static const char *const names[ENTRY_KIND_COUNT] = {"", "FAULT ", "", "kernel: ", "dump: "};
    uint64_t first = recorder->last + 1;
    uint32_t found = 0;
    while (first > oldest_number(recorder) && found < count)
        found += entry_if(recorder, --first, kinds) != NULL;
    for (uint64_t number = first; number <= recorder->last; number++) {
        const struct entry *entry = entry_if(recorder, number, kinds);
        if (!entry)
            continue;
        struct tm parts;
        char when[32] = "";
        if (gmtime_r(&(time_t){entry->time}, &parts))
            strftime(when, sizeof when, "%m-%d %H:%M:%S", &parts);
        printf("%s %s%s\n", when, names[entry->kind], entry->text);
    }
    return found;
}
