// Cuts text into the words inside which BPE merges. Each rule is a regular expression of the
// model's makers, written out so that it needs no backtracking.
#pragma once

#include "runtime/text/span.h"

// The size of the word that opens `text`, which is not empty.
typedef size_t split_rule(struct span text);

// By the name in tokenizer.ggml.pre; NULL for one that is not among SPLIT_RULE_NAMES.
split_rule *split_rule_named(struct span name);
#define SPLIT_RULE_NAMES "qwen2, qwen35, olmo, mpt, smollm and gpt-4o"
