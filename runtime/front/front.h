// The process that talks to clients: HTTP in, token ids to the engine, text out.
#pragma once

#include "runtime/base/settings.h"
#include "runtime/watch/link.h"

struct gguf;

// All that the front takes at start-up for this model, and so the most that it ever holds.
uint64_t front_memory(const struct gguf *file);

// Loads the tokenizer of settings->model, tells watch that it is ready, and serves. Returns
// true once watch has announced an ending and all is sent, and false if it cannot start.
bool front_run(const struct settings *settings, const struct front_handover *handover,
               struct error *error);
