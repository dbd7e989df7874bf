// The known-answer run. A hung GPU still enumerates and reports free memory, so only a computation
// shows that a new engine works.
#pragma once

#include "runtime/engine/plan.h"

// Zero is none.
struct proof {
    uint64_t recipe; // the device and its kernels: runs with the same recipe give the same bytes
    uint64_t answer; // a hash of the logits and the tokens
    bool mended;     // the self-test replaced a kernel, so each later engine needs it too
};

// Reads a short prompt and decodes a token, in slot 0. Fails if the device does, or if `*proof` has
// this executor's recipe and another answer. Otherwise `*proof` becomes what was found.
bool proof_run(struct executor *executor, uint32_t vocabulary, struct proof *proof,
               struct error *error);
