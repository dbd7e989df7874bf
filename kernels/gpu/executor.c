#include "kernels/executor.h"

struct executor *gpu_executor_open(const struct executor_options *options, struct error *error)
{
    (void)options;
    error_set(error, "this build has no GPU executor");
    return NULL;
}
