#include "runtime/watch/evidence.h"

#include "runtime/watch/link.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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
static void gather_kernel_lines(int log, int link)
{
    char record[RECORD_BYTES + 1], lines[KERNEL_LINES][LINE_BYTES];
    uint32_t count = 0;
    // EPIPE says that the kernel has overwritten some records; newer ones follow.
    for (ssize_t size; (size = read(log, record, RECORD_BYTES)) && (size > 0 || errno == EPIPE);) {
        record[GREATER(size, 0)] = '\0';
        for (char *rest = record, *line; (line = strsep(&rest, "\n"));) {
            const char *text = strchr(line, ';');
            if (*line != ' ' && text && (strstr(text, "amdgpu") || strstr(text, "[drm")))
                snprintf(lines[count++ % KERNEL_LINES], LINE_BYTES, "%s", text + 1);
        }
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
    gather_kernel_lines(kernel_log, link);
    char pattern[2 * SETTING_TEXT_MAX];
    snprintf(pattern, sizeof pattern, "%s/sys/class/drm/card*/device/devcoredump/data", root);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0) {
        gather_dump(found.gl_pathv[0], link);
        globfree(&found);
    }
}
