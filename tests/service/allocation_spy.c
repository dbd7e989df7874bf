// Preloaded into trivet, this writes a line to $SPY_LOG for each request for memory that a ready
// process makes, unless a Vulkan driver made it:
//
//     ready PROCESS                  once for each process
//     driver PROCESS                 once, at the first that is put down to the driver
//     allocation PROCESS CALLER...   the files of the calling frames, innermost first
//
// Watch is ready from its first fork. A child is ready from the report that tells watch so.
// With $SPY_EARLY, every process counts as ready from its birth.
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

enum { FRAMES_MAX = 12 };

static int log_file = -1;
static bool early;
static atomic_bool ready, driver_seen;
static _Thread_local bool inside __attribute__((tls_model("initial-exec")));

static void note(const char *what, const char *detail)
{
    char process[16] = "", line[1024];
    prctl(PR_GET_NAME, process);
    int length = snprintf(line, sizeof line, "%s %s%.900s\n", what, process, detail);
    if (write(log_file, line, (size_t)length) != length)
        abort();
}

// NULL for code that lies in no file, which only a driver's compiler makes.
static const char *file_of(void *address)
{
    struct dl_find_object object;
    if (_dl_find_object(address, &object) != 0)
        return NULL;
    const char *path = object.dlfo_link_map->l_name;
    return *path ? basename(path) : "trivet";
}

// LLVM is lavapipe's shader compiler, and its stacks are too deep to reach lavapipe's own frames.
static bool is_the_drivers(const char *file)
{
    return !file || strstr(file, "libvulkan") || strstr(file, "VkLayer") || strstr(file, "libLLVM");
}

static void attribute(void)
{
    if (!(ready || early) || inside)
        return;
    inside = true;
    void *frames[FRAMES_MAX];
    int count = backtrace(frames, FRAMES_MAX);
    char callers[FRAMES_MAX * 64] = "";
    bool driver = false;
    for (int i = 0; i < count && !driver; i++) {
        const char *file = file_of(frames[i]);
        driver = is_the_drivers(file);
        size_t length = strlen(callers);
        if (!driver && !strstr(file, "spy"))
            snprintf(callers + length, sizeof callers - length, " %.60s", file);
    }
    if (!driver)
        note("allocation", callers);
    else if (!atomic_exchange(&driver_seen, true))
        note("driver", "");
    inside = false;
}

static void become_ready(void)
{
    if (log_file >= 0 && !atomic_exchange(&ready, true))
        note("ready", "");
}

static void be_born(void)
{
    ready = false;
}

__attribute__((constructor)) static void begin(void)
{
    const char *path = getenv("SPY_LOG");
    if (!path || strcmp(program_invocation_short_name, "trivet") != 0)
        return; // a script on the way to it
    void *frame;
    backtrace(&frame, 1); // its first call loads a library
    pthread_atfork(NULL, become_ready, be_born);
    log_file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    early = getenv("SPY_EARLY") != NULL;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
ssize_t send(int socket, const void *bytes, size_t size, int flags)
{
    if (size >= sizeof(int) && *(const int *)bytes == 0) // REPORT_READY
        become_ready();
    return sendto(socket, bytes, size, flags, NULL, 0);
}

void *malloc(size_t size)
{
    attribute();
    return real_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    attribute();
    return real_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    attribute();
    return real_realloc(block, size);
}

void *memalign(size_t alignment, size_t size)
{
    attribute();
    return real_memalign(alignment, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return memalign(alignment, size);
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = memalign(alignment, size);
    return *block ? 0 : ENOMEM;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    attribute();
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
