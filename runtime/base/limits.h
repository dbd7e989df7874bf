// Every fixed bound of the program. docs/limits.md tells owners those that they can meet.
#pragma once

// Steps
#define SLOTS_MAX 64
#define STEP_ROWS_MAX 512
#define PENDING_ROWS_MAX 8    // rows of one run that may later be withdrawn
#define PAGE_TOKENS 128       // positions in one page of the KV pool
#define ADJUSTMENTS_MAX 2048  // tokens whose logit one draw may change

// Generations
#define STOP_TOKENS_MAX 16
#define BIASES_MAX 1024
#define PENALTY_WINDOW (ADJUSTMENTS_MAX - BIASES_MAX) // recent tokens that penalties look at

// Settings
#define SETTING_TEXT_MAX 1024 // bytes of a path or a name, with its end
#define SETTING_LIST_MAX 64   // numbers in a list
#define CONTEXT_MAX (1 << 24)
#define THREADS_MAX 256
#define KEY_BYTES_MAX 256

// Models
#define HEAD_SIZE_MAX 256       // attention; a multiple of 8
#define DELTA_HEAD_SIZE_MAX 128 // gated delta net; a power of two, at least 32
#define ROTATION_BLOCK_MAX 4096
#define VOCABULARY_MAX (1 << 20)

// Files

// Service
