// A model file, turned into the list of ops that the executors walk.
#pragma once

#include "kernels/op.h"
#include "runtime/gguf/gguf.h"

struct model {
    struct gguf gguf;
    char name[128]; // general.name, or else the file's name; printable ASCII
    const char *architecture;
    uint32_t context_length; // that it was trained for
    struct op_list ops;
    struct arena arena;
};

// Reads the header and the vectors, and checks all that an executor will trust. Matrices stay in
// the mapped file, unread. A failure leaves nothing to close.
bool model_open(struct model *model, const char *path, struct error *error);
void model_close(struct model *model);
