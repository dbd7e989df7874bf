#include "runtime/cli/machine.h"

#include "board/sysfs.h"
#include "runtime/text/span.h"

#include <glob.h>
#include <stdio.h>
#include <sys/utsname.h>

// Each prints the pieces of a file that start in one of these ways. The kernel's other arguments
// may hold addresses and passwords.
static const struct excerpt {
    const char *label, *file, *separators, *openings[6];
    bool first_only;
} excerpts[] = {
    {"maker", "sys/class/dmi/id/board_vendor", "\n", {""}, true},
    {"board", "sys/class/dmi/id/board_name", "\n", {""}, true},
    {"BIOS", "sys/class/dmi/id/bios_version", "\n", {""}, true},
    {"CPU", "proc/cpuinfo", "\n", {"model name"}, true},
    {"argument",
     "proc/cmdline",
     " \n",
     {"amdgpu.", "ttm.", "amd_iommu=", "iommu=", "mitigations="},
     false},
};

static void print_excerpt(const char *root, const struct excerpt *excerpt)
{
    char text[8192], *rest = text;
    struct error unused;
    if (!sysfs_read(root, excerpt->file, text, sizeof text, &unused))
        return;
    for (const char *piece; (piece = strsep(&rest, excerpt->separators));) {
        for (const char *const *opening = excerpt->openings; *opening; opening++) {
            if (!span_starts(span_of(piece), *opening))
                continue;
            printf("%-9s %s\n", excerpt->label, piece);
            if (excerpt->first_only)
                return;
        }
    }
}

void machine_describe(const struct settings *settings)
{
    struct utsname system;
    if (uname(&system) == 0)
        printf("%-9s %s %s\n", "kernel", system.release, system.machine);
    for (size_t i = 0; i < COUNT_OF(excerpts); i++)
        print_excerpt(settings->system_root, &excerpts[i]);
}

void machine_print_memory(const struct settings *settings, int engine)
{
    char status[32];
    snprintf(status, sizeof status, "proc/%d/status", engine);
    print_excerpt(
        settings->system_root,
        &(struct excerpt){
            "machine", "proc/meminfo", "\n", {"MemTotal:", "MemAvailable:", "SwapTotal:"}, false});
    print_excerpt("", &(struct excerpt){"engine", status, "\n", {"VmRSS:", "VmSwap:"}, false});
}

void machine_print_profiles(const struct settings *settings)
{
    char pattern[SETTING_TEXT_MAX + 16];
    snprintf(pattern, sizeof pattern, "%s/*.profile", settings->state_dir);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) {
        puts("none");
        return;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        static char text[PROFILE_BYTES_MAX + 1];
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        struct error error;
        printf("%s:\n%s\n", name,
               sysfs_read(settings->state_dir, name, text, sizeof text, &error) ? text
                                                                                : error.text);
    }
    globfree(&found);
}
