// What the kernel knows of a GPU's fault. Reading it can block for ever, so a chore does.
#pragma once

// Opens the kernel's log, or gives -1. Forks share the place in it, so no line is reported twice.
int evidence_open(const char *root);

// Reports the log's newest lines about the GPU, and the head of any core dump, to `link`.
void evidence_gather(const char *root, int kernel_log, int link);
