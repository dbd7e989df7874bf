// OpenAI's chat and plain completions.
#pragma once

#include "runtime/front/reply.h"

extern const struct dialect openai_chat, openai_completions;

bool openai_read_chat(struct request *request, struct served *served, yyjson_val *body,
                      struct refusal *refusal);
bool openai_read_completion(struct request *request, struct served *served, yyjson_val *body,
                            struct refusal *refusal);
