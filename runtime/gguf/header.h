// One file's header, parsed. Private to the reader.
#pragma once

#include "runtime/gguf/gguf.h"

struct gguf_key {
    struct gguf_string name;
    struct gguf_value value;
};

struct gguf_file {
    const uint8_t *bytes;
    size_t size;
};

// Fills in the keys, the alignment and the tensors, these in the file's order.
bool gguf_parse(struct gguf *gguf, struct gguf_file file, struct arena *arena, struct error *error);

// For qsort and bsearch.
int gguf_compare_keys(const void *left, const void *right);

// 0 for strings, arrays and unknown types.
uint32_t gguf_type_bytes(uint32_t type);
