#include "runtime/watch/evidence.h"

#include "runtime/watch/link.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

// A dump may reach 256 MiB. Its first lines name the chip, the process and the ring that timed out.
enum { KERNEL_LINES = 24, DUMP_LINES = 40, LINE_BYTES = 200 };

// /dev/kmsg gives a record only to a read with room for all of it.
enum { RECORD_BYTES = 8192 };

int evidence_open(const char *root)
{
    char path[2 * SETTING_TEXT_MAX];
    snprintf(path, sizeof path, "%s/dev/kmsg", root);
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

// A record is "priority,number,microseconds,flags;text", and then perhaps indented lines.
static void gather_kernel_lines(FILE *log, int link)
{
    static char buffer[2 * RECORD_BYTES], record[RECORD_BYTES], lines[KERNEL_LINES][LINE_BYTES];
    setvbuf(log, buffer, _IOFBF, sizeof buffer);
    uint32_t count = 0;
    for (;; clearerr(log)) {
        errno = 0;
        while (fgets(record, sizeof record, log)) {
            const char *text = strchr(record, ';');
            if (*record != ' ' && text && (strstr(text, "amdgpu") || strstr(text, "[drm")))
                snprintf(lines[count++ % KERNEL_LINES], LINE_BYTES, "%.*s",
                         (int)strcspn(text + 1, "\n"), text + 1);
        }
        if (errno != EPIPE) // the kernel has overwritten some records; newer ones follow
            break;
    }
    for (uint32_t i = count - LESSER(count, KERNEL_LINES); i < count; i++)
        link_say(link, REPORT_KERNEL, lines[i % KERNEL_LINES]);
}

static void gather_dump(const char *path, int link)
{
    FILE *dump = fopen(path, "re");
    if (!dump)
        return;
    char line[LINE_BYTES];
    for (uint32_t i = 0; i < DUMP_LINES && fgets(line, sizeof line, dump); i++) {
        line[strcspn(line, "\n")] = '\0';
        if (*line)
            link_say(link, REPORT_DUMP, line);
    }
    fclose(dump);
}

void evidence_gather(const char *root, int kernel_log, int link)
{
    FILE *log = kernel_log < 0 ? NULL : fdopen(kernel_log, "r");
    if (log) {
        gather_kernel_lines(log, link);
        fclose(log);
    }
    char pattern[2 * SETTING_TEXT_MAX];
    snprintf(pattern, sizeof pattern, "%s/sys/class/drm/card*/device/devcoredump/data", root);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0) {
        gather_dump(found.gl_pathv[0], link);
        globfree(&found);
    }
}
