// Every fixed bound of the program. docs/limits.md tells owners those that they can meet.
#ifndef RUNTIME_BASE_LIMITS_H // shaders include this too, and GLSL has no `#pragma once`
#define RUNTIME_BASE_LIMITS_H

// Steps
#define SLOTS_MAX 64
#define STEP_ROWS_MAX 512
#define PENDING_ROWS_MAX 8   // rows of one run that may later be withdrawn
#define PAGE_TOKENS 128      // positions in one page of the KV pool
#define ADJUSTMENTS_MAX 2048 // tokens whose logit one draw may change

// The GPU
#define GPU_BLOCKS_MAX 512 // allocations
#define GPU_PIPELINES_MAX 4096
#define GPU_LISTS_MAX 1024
#define GPU_CACHE_BYTES_MAX (256 << 20)
#define PROFILE_RULES_MAX 512
#define PROFILE_BYTES_MAX (64 << 10)

// Generations
#define STOP_TOKENS_MAX 16
#define BIASES_MAX 1024
#define PENALTY_WINDOW (ADJUSTMENTS_MAX - BIASES_MAX) // recent tokens that penalties look at

// Settings
#define SETTING_TEXT_MAX 1024 // bytes of a path or a name, with its end
#define SETTING_LIST_MAX 64   // numbers in a list
#define SETTINGS_FILE_BYTES_MAX (64 << 10)
#define SCORE_FILE_BYTES_MAX (64 << 20)
#define BENCH_REPEATS_MAX 99
#define CONTEXT_MAX (1 << 24)
#define THREADS_MAX 256
#define KEY_BYTES_MAX 256

// Models
#define HEAD_SIZE_MAX 256       // attention; a multiple of 8
#define DELTA_HEAD_SIZE_MAX 128 // gated delta net; a power of two, at least 32
#define ROTATION_BLOCK_MIN 8
#define ROTATION_BLOCK_MAX 4096
#define EXPERTS_MAX 512
#define EXPERTS_USED_MAX 16
#define VOCABULARY_MAX (1 << 20)
#define LAYERS_MAX 512
#define HEADS_MAX 512
#define WIDTH_MAX (1 << 17) // of the residual stream and of a feed-forward's middle
#define SIGN_WIDTHS_MAX 16  // different widths that are rotated

// Files
#define GGUF_FILES_MAX 256 // parts of a split model
#define GGUF_KEYS_MAX 16384
#define GGUF_TENSORS_MAX 16384
#define GGUF_STRINGS_MAX (1 << 22) // in one array

// Text
#define TOKEN_BYTES_MAX 4096 // as a file spells it
#define MERGES_MAX (1 << 22)
#define TEXT_BYTES_MAX (2 << 20) // of one prompt, with its chat format
#define MESSAGES_MAX 4096
#define STOP_STRINGS_MAX 16
#define STOP_BYTES_MAX 256
#define TEMPERATURE_MAX 100

// Service
#define CONNECTIONS_MAX 256
#define QUEUE_MAX 128             // requests that wait for a slot
#define QUEUE_BYTES_MAX (8 << 20) // a request is refused if live ones would then hold more
#define HEAD_BYTES_MAX (32 << 10) // request line and headers
#define BODY_BYTES_MAX (4 << 20)
#define ENGINE_LOSSES_MAX 3   // that a request may see alone, with no new token between them
#define HEAD_SECONDS_MAX 10   // from a request's first byte to the end of its headers
#define STALL_SECONDS_MAX 60  // in which a client sends no more of a body, or takes no reply
#define IDLE_SECONDS_MAX 120  // between the requests of a connection
#define HOLD_SECONDS_MAX 300  // that a request waits for an engine to load
#define SILENCE_SECONDS_MAX 5 // of a stream, before a keep-alive

// The console and the serial line
#define CONSOLE_COLUMNS 80
#define COMMAND_BYTES_MAX 1000
#define COMMANDS_MAX 8             // that run at once for clients of the sockets
#define CHANGES_BYTES_MAX 4096     // of all the settings that the console has changed
#define LANES_MAX 64               // connections that it carries at once
#define LANE_WINDOW 32             // frames of one lane that are on their way
#define FRAME_PAYLOAD_MAX 256      // at 1 bad byte in 1,000, three frames in four come through
#define LINE_SILENCE_SECONDS_MAX 3 // before a framed line is a console again
#define LINE_BREAK_SECONDS_MAX 60  // that its connections outlast

// Watch
#define RECORDER_ENTRIES 4096
#define ERRANDS_MAX (COMMANDS_MAX + 4) // at once, beside one that has the device

#endif
