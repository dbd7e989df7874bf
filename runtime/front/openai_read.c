// Fields that the answer does not depend on are ignored, known or not. One that it depends on is
// honoured or refused by name.
#include "runtime/front/openai.h"

#include <stdlib.h>

// Each is harmless when null, false, empty, or else `neutral`, a number, or `word`.
static const struct unsupported {
    const char *name;
    double neutral;
    const char *word;
} unsupported[] = {
    {"n", 1, NULL},
    {"best_of", 1, NULL},
    {"echo", 0, NULL},
    {"suffix", 0, NULL},
    {"logprobs", -1, NULL},
    {"top_logprobs", 0, NULL},
    {"n_probs", 0, NULL},
    {"response_format", 0, "text"},
    {"json_schema", 0, NULL},
    {"grammar", 0, NULL},
    {"structured_outputs", 0, NULL},
    {"guided_json", 0, NULL},
    {"guided_regex", 0, NULL},
    {"guided_choice", 0, NULL},
    {"audio", 0, NULL},
    {"continue_final_message", 0, NULL},
    {"min_tokens", 0, NULL},
    {"stop_token_ids", 0, NULL},
    {"typical_p", 1, NULL},
    {"mirostat", 0, NULL},
    {"dry_multiplier", 0, NULL},
    {"xtc_probability", 0, NULL},
};

static bool is_harmless(yyjson_val *value, const struct unsupported *field)
{
    if (!value || yyjson_is_bool(value))
        return !yyjson_is_true(value);
    if (yyjson_is_num(value))
        return yyjson_get_num(value) == field->neutral;
    return yyjson_get_len(value) == 0 ||
           (field->word && span_is(json_text(json_field(value, "type")), field->word));
}

// Hosted tools, such as a web search, are left out and the rest is served.
static bool check_tools(yyjson_val *body, const char *list, const char *choice_name,
                        struct refusal *refusal)
{
    yyjson_val *choice = json_field(body, choice_name);
    if (span_is(json_text(choice), "none"))
        return true;
    yyjson_arr_iter tools = yyjson_arr_iter_with(json_field(body, list));
    for (yyjson_val *tool; (tool = yyjson_arr_iter_next(&tools));)
        if (json_field(tool, "function") || json_field(tool, "custom") || json_field(tool, "name"))
            return REFUSE_UNSUPPORTED(refusal, list, "'%s' is not supported", list);
    if (choice && !span_is(json_text(choice), "auto"))
        return REFUSE_UNSUPPORTED(refusal, choice_name, "'%s' is not supported", choice_name);
    return true;
}

static bool check_supported(yyjson_val *body, struct refusal *refusal)
{
    for (const struct unsupported *field = unsupported; field < unsupported + COUNT_OF(unsupported);
         field++)
        if (!is_harmless(json_field(body, field->name), field))
            return REFUSE_UNSUPPORTED(refusal, field->name, "'%s' is not supported; leave it out",
                                      field->name);
    if (yyjson_is_false(json_field(body, "add_generation_prompt")))
        return REFUSE_UNSUPPORTED(refusal, "add_generation_prompt",
                                  "'add_generation_prompt' can only be true");
    return check_tools(body, "tools", "tool_choice", refusal) &&
           check_tools(body, "functions", "function_call", refusal);
}

static bool read_draw(struct sampling *sampling, yyjson_val *body, struct refusal *refusal)
{
    int64_t top_k = sampling->top_k, seed = -1;
    if (!json_get_float(body, "temperature", 0, TEMPERATURE_MAX, &sampling->temperature, refusal) ||
        !json_get_float(body, "top_p", 0, 1, &sampling->top_p, refusal) ||
        !json_get_float(body, "min_p", 0, 1, &sampling->min_p, refusal) ||
        !json_get_integer(body, "top_k", -1, &top_k, refusal) ||
        !json_get_integer(body, "seed", INT64_MIN, &seed, refusal))
        return false;
    sampling->top_k = top_k < 0 || top_k > VOCABULARY_MAX ? 0 : (uint32_t)top_k;
    // Dividing by less could overflow, and would give the likeliest token anyway.
    if (sampling->temperature < 1e-6F)
        sampling->temperature = 0;
    if (seed == INT64_MAX) // or more
        sampling->seed = yyjson_get_uint(json_field(body, "seed"));
    else if (seed != -1)
        sampling->seed = (uint64_t)seed;
    return true;
}

static bool read_penalties(struct sampling *sampling, yyjson_val *body, struct refusal *refusal)
{
    // Those that OpenAI defined count the whole answer.
    bool whole = yyjson_get_num(json_field(body, "presence_penalty")) != 0 ||
                 yyjson_get_num(json_field(body, "frequency_penalty")) != 0;
    int64_t window = whole ? PENALTY_WINDOW : sampling->penalty_window;
    if (!json_get_float(body, "presence_penalty", -2, 2, &sampling->presence, refusal) ||
        !json_get_float(body, "frequency_penalty", -2, 2, &sampling->frequency, refusal) ||
        !json_get_float(body, "repeat_penalty", 0.01, 100, &sampling->repetition, refusal) ||
        !json_get_float(body, "repetition_penalty", 0.01, 100, &sampling->repetition, refusal) ||
        !json_get_integer(body, "repeat_last_n", -1, &window, refusal))
        return false;
    sampling->penalty_window =
        window < 0 ? PENALTY_WINDOW : (uint32_t)LESSER(window, PENALTY_WINDOW);
    if (window == 0) {
        sampling->repetition = 1;
        sampling->presence = sampling->frequency = 0;
    }
    return true;
}

static bool read_biases(struct request *request, uint32_t known, yyjson_val *biases,
                        struct refusal *refusal)
{
    if (biases && (!yyjson_is_obj(biases) || yyjson_obj_size(biases) > BIASES_MAX))
        return REFUSE_FIELD(refusal, "logit_bias",
                            "'logit_bias' must be an object of at most %d entries", BIASES_MAX);
    yyjson_obj_iter entries = yyjson_obj_iter_with(biases);
    for (yyjson_val *key; (key = yyjson_obj_iter_next(&entries));) {
        struct span digits = json_text(key);
        unsigned long token = strtoul(digits.bytes, NULL, 10);
        yyjson_val *value = yyjson_obj_iter_get_val(key);
        double amount = yyjson_get_num(value);
        if (!digits.size || strspn(digits.bytes, "0123456789") != digits.size || token >= known ||
            !yyjson_is_num(value) || amount < -100 || amount > 100)
            return REFUSE_FIELD(refusal, "logit_bias",
                                "'logit_bias' must map token ids from 0 to %u to numbers from -100 "
                                "to 100",
                                known - 1);
        request->biases[request->bias_count++] = (struct bias){(uint32_t)token, (float)amount};
    }
    return true;
}

static bool add_stop(struct stop_strings *stops, yyjson_val *stop, struct refusal *refusal)
{
    struct span text = json_text(stop);
    if (!yyjson_is_str(stop) || text.size > STOP_BYTES_MAX || stops->count == STOP_STRINGS_MAX)
        return REFUSE_FIELD(refusal, "stop",
                            "'stop' must be at most %d strings, of at most %d bytes each",
                            STOP_STRINGS_MAX, STOP_BYTES_MAX);
    memcpy(stops->bytes[stops->count], text.bytes, text.size);
    stops->sizes[stops->count] = (uint16_t)text.size;
    stops->count += text.size > 0;
    return true;
}

static bool read_stops(struct stop_strings *stops, yyjson_val *given, struct refusal *refusal)
{
    if (given && !yyjson_is_arr(given))
        return add_stop(stops, given, refusal);
    yyjson_arr_iter items = yyjson_arr_iter_with(given);
    for (yyjson_val *stop; (stop = yyjson_arr_iter_next(&items));)
        if (!add_stop(stops, stop, refusal))
            return false;
    return true;
}

static bool read_max_tokens(uint32_t *max_tokens, yyjson_val *body, struct refusal *refusal)
{
    static const char *const names[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    int64_t limit = -1;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!json_get_integer(body, names[i], -1, &limit, refusal) || limit == 0)
            return REFUSE_FIELD(refusal, names[i],
                                "'%s' must be a whole number above 0, or -1 for no limit",
                                names[i]);
    *max_tokens = limit < 0 ? 0 : (uint32_t)LESSER(limit, CONTEXT_MAX);
    return true;
}

// All but the prompt, on which the defaults depend.
static bool read_options(struct request *request, const struct served *served, yyjson_val *body,
                         struct refusal *refusal)
{
    request->sampling = served_sampling(served, request);
    return check_supported(body, refusal) && read_draw(&request->sampling, body, refusal) &&
           read_penalties(&request->sampling, body, refusal) &&
           read_biases(request, tokenizer_size(served->tokenizer), json_field(body, "logit_bias"),
                       refusal) &&
           read_stops(&request->stops, json_field(body, "stop"), refusal) &&
           read_max_tokens(&request->max_tokens, body, refusal) &&
           json_get_bool(body, "ignore_eos", &request->ignore_end, refusal) &&
           json_get_bool(body, "stream", &request->stream, refusal) &&
           json_get_bool(json_field(body, "stream_options"), "include_usage",
                         &request->stream_usage, refusal);
}

// Clients replay their history, so only an attachment that `is_new` is refused.
static bool join_parts(struct span *content, struct buffer *joined, yyjson_val *parts, bool is_new,
                       struct refusal *refusal)
{
    size_t from = joined->size;
    yyjson_arr_iter items = yyjson_arr_iter_with(parts);
    for (yyjson_val *part; (part = yyjson_arr_iter_next(&items));) {
        struct span type = json_text(json_field(part, "type"));
        yyjson_val *text = json_field(part, span_is(type, "refusal") ? "refusal" : "text");
        if (yyjson_is_str(text))
            buffer_add(joined, json_text(text));
        else if (!type.size || span_ends(type, "text"))
            return REFUSE_FIELD(refusal, "messages", "a part of 'content' has no 'text' string");
        else if (is_new)
            return REFUSE_UNSUPPORTED(refusal, "messages",
                                      "content of type '%.40s' is not supported: this model reads "
                                      "only text",
                                      type.bytes);
        else
            buffer_put(joined, "[An attachment was left out.]");
    }
    *content = span_from(buffer_span(joined), from);
    return !joined->full || REFUSE_SIZE(refusal, "the chat's text", TEXT_BYTES_MAX);
}

static bool read_role(enum role *role, yyjson_val *given, struct refusal *refusal)
{
    struct span name = json_text(json_field(given, "role"));
    if (span_is(name, "tool") || span_is(name, "function") ||
        yyjson_get_len(json_field(given, "tool_calls")) || json_field(given, "function_call"))
        return REFUSE_UNSUPPORTED(refusal, "messages",
                                  "'tool_calls' and the role 'tool' are not supported");
    if (span_is(name, "system") || span_is(name, "developer"))
        *role = ROLE_SYSTEM;
    else if (span_is(name, "user"))
        *role = ROLE_USER;
    else if (span_is(name, "assistant"))
        *role = ROLE_ASSISTANT;
    else
        return REFUSE_FIELD(refusal, "messages",
                            "'role' must be system, developer, user or assistant");
    return true;
}

static bool read_message(struct message *message, struct buffer *joined, yyjson_val *given,
                         bool is_last, struct refusal *refusal)
{
    yyjson_val *content = json_field(given, "content");
    *message = (struct message){.content = json_text(content)};
    if (!read_role(&message->role, given, refusal) ||
        !json_get_text(given, "reasoning_content", &message->reasoning, refusal))
        return false;
    if (!message->reasoning.bytes && yyjson_is_str(json_field(given, "reasoning")))
        message->reasoning = json_text(json_field(given, "reasoning"));
    if (yyjson_is_arr(content))
        return join_parts(&message->content, joined, content, is_last, refusal);
    if (content && !yyjson_is_str(content))
        return REFUSE_FIELD(refusal, "messages", "'content' must be a string, an array or null");
    return true;
}

static bool read_messages(struct conversation *chat, struct served *served, yyjson_val *messages,
                          struct refusal *refusal)
{
    chat->messages = served->messages;
    chat->count = yyjson_arr_size(messages);
    if (chat->count == 0 || chat->count > MESSAGES_MAX)
        return REFUSE_FIELD(refusal, "messages", "'messages' must be an array of 1 to %d messages",
                            MESSAGES_MAX);
    buffer_clear(&served->parts);
    yyjson_arr_iter items = yyjson_arr_iter_with(messages);
    for (size_t i = 0; i < chat->count; i++)
        if (!read_message(&served->messages[i], &served->parts, yyjson_arr_iter_next(&items),
                          i + 1 == chat->count, refusal))
            return FAIL_IN(&refusal->why, "messages[%zu]", i);
    return true;
}

static bool read_choice(yyjson_val *object, const char *name, enum choice *choice,
                        struct refusal *refusal)
{
    bool yes = false;
    if (!json_get_bool(object, name, &yes, refusal))
        return false;
    if (json_field(object, name))
        *choice = yes ? CHOICE_YES : CHOICE_NO;
    return true;
}

// Each level that clients send goes to the nearest that the formats have.
static bool read_effort(struct conversation *chat, yyjson_val *given, struct refusal *refusal)
{
    static const struct {
        const char *name;
        enum choice think;
        enum effort effort;
    } levels[] = {
        {"none", CHOICE_NO, EFFORT_LOW},      {"minimal", CHOICE_YES, EFFORT_LOW},
        {"low", CHOICE_YES, EFFORT_LOW},      {"medium", CHOICE_YES, EFFORT_MEDIUM},
        {"high", CHOICE_YES, EFFORT_HIGHEST}, {"xhigh", CHOICE_YES, EFFORT_HIGHEST},
        {"max", CHOICE_YES, EFFORT_HIGHEST},
    };
    for (size_t i = 0; given && i < COUNT_OF(levels); i++) {
        if (span_is(json_text(given), levels[i].name)) {
            chat->think = chat->think == CHOICE_NO ? CHOICE_NO : levels[i].think;
            chat->effort = levels[i].effort;
            return true;
        }
    }
    return !given || REFUSE_FIELD(refusal, "reasoning_effort",
                                  "'reasoning_effort' must be none, minimal, low, medium, high, "
                                  "xhigh or max");
}

static bool read_thinking(struct conversation *chat, yyjson_val *object, struct refusal *refusal)
{
    return read_choice(object, "enable_thinking", &chat->think, refusal) &&
           read_choice(object, "preserve_thinking", &chat->keep_thoughts, refusal) &&
           read_effort(chat, json_field(object, "reasoning_effort"), refusal);
}

bool openai_read_chat(struct request *request, struct served *served, yyjson_val *body,
                      struct refusal *refusal)
{
    *request = (struct request){.kind = PROMPT_CHAT};
    struct conversation *chat = &request->chat;
    return read_messages(chat, served, json_field(body, "messages"), refusal) &&
           read_thinking(chat, json_field(body, "chat_template_kwargs"), refusal) &&
           read_thinking(chat, body, refusal) &&
           read_effort(chat, json_field(json_field(body, "reasoning"), "effort"), refusal) &&
           read_options(request, served, body, refusal);
}

bool openai_read_completion(struct request *request, struct served *served, yyjson_val *body,
                            struct refusal *refusal)
{
    yyjson_val *prompt = json_field(body, "prompt"), *first = yyjson_arr_get_first(prompt);
    if (first && !yyjson_is_num(first)) {
        if (yyjson_arr_size(prompt) > 1)
            return REFUSE_UNSUPPORTED(refusal, "prompt",
                                      "more than one 'prompt' is not supported; send each alone");
        prompt = first;
    }
    if (!yyjson_is_str(prompt) && !yyjson_is_arr(prompt))
        return REFUSE_FIELD(refusal, "prompt",
                            "'prompt' must be a string or an array of token ids");
    *request = (struct request){.kind = yyjson_is_str(prompt) ? PROMPT_TEXT : PROMPT_TOKENS,
                                .text = json_text(prompt)};
    return (request->kind == PROMPT_TEXT ||
            served_read_tokens(served, prompt, "prompt", &request->token_count, refusal)) &&
           read_options(request, served, body, refusal);
}
