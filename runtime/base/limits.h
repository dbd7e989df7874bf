// Every fixed bound of the program. docs/limits.md tells owners those that they can meet.
#pragma once

// Steps
#define SLOTS_MAX 64
#define STEP_ROWS_MAX 512
#define PENDING_ROWS_MAX 8    // rows of one run that may later be withdrawn
#define PAGE_TOKENS 128       // positions in one page of the KV pool
#define ADJUSTMENTS_MAX 2048  // tokens whose logit one draw may change

// Models
#define HEAD_SIZE_MAX 256       // attention; a multiple of 8
#define DELTA_HEAD_SIZE_MAX 128 // gated delta net; a power of two, at least 32
#define ROTATION_BLOCK_MAX 4096
#define VOCABULARY_MAX (1 << 20)

// Files

// Service
