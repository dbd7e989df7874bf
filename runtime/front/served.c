#include "runtime/front/served.h"

#include "runtime/base/random.h"
#include "runtime/model/model.h"

#include <stdio.h>
#include <time.h>

#define SAMPLING(temperature_, top_p_, top_k_, min_p_, presence_)                                  \
    {.temperature = (temperature_),                                                                \
     .top_p = (top_p_),                                                                            \
     .top_k = (top_k_),                                                                            \
     .min_p = (min_p_),                                                                            \
     .presence = (presence_),                                                                      \
     .repetition = 1,                                                                              \
     .penalty_window = 64}

// What the makers of each family's models advise; for Qwen's formats, the makers of Bonsai.
// Their penalties are meant for a window of 64 tokens.
static const struct {
    struct sampling thinking, direct;
} advice[] = {
    [CHAT_UNKNOWN] = {.direct = SAMPLING(1, 1, 0, 0, 0)},
    [CHAT_SMOLLM2] = {.direct = SAMPLING(0.2F, 0.9F, 0, 0, 0)},
    [CHAT_QWEN3] = {SAMPLING(0.5F, 0.85F, 20, 0, 0), SAMPLING(0.5F, 0.85F, 20, 0, 0)},
    [CHAT_QWEN3_DIRECT] = {.direct = SAMPLING(0.7F, 0.8F, 20, 0, 0)},
    [CHAT_QWEN35] = {SAMPLING(1, 0.95F, 20, 0, 1), SAMPLING(0.7F, 0.8F, 20, 0, 1.5F)},
    [CHAT_QWEN38] = {SAMPLING(1, 0.95F, 20, 0.05F, 0), SAMPLING(0.7F, 0.8F, 20, 0, 1.5F)},
    [CHAT_GPT_OSS] = {.thinking = SAMPLING(1, 1, 0, 0, 0)},
    [CHAT_OLMOE] = {.direct = SAMPLING(1, 1, 0, 0, 0)},
};

// A file's value that cannot be meant leaves the advice standing.
static void prefer_file(const struct gguf *file, const char *key, float high, float *value)
{
    float given;
    struct error unused;
    if (gguf_get_float(file, key, &given, &unused) && given >= 0 && given <= high)
        *value = given;
}

// Empty where the file names none.
static struct span token_named_by(const struct served *served, const struct gguf *file,
                                  const char *key)
{
    uint32_t token;
    struct error unused;
    bool found = gguf_get_u32(file, key, &token, &unused);
    return tokenizer_bytes(served->tokenizer, found ? token : TOKEN_NONE);
}

static void read_chat_format(struct served *served, const struct gguf *file)
{
    struct gguf_string template;
    struct error unused;
    if (gguf_get_string(file, "tokenizer.chat_template", &template, &unused))
        served->format = chat_recognise((struct span){template.bytes, template.length});
    served->format.bos = token_named_by(served, file, "tokenizer.ggml.bos_token_id");
    served->format.eos = token_named_by(served, file, "tokenizer.ggml.eos_token_id");
    served->thinking = advice[served->format.family].thinking;
    served->direct = advice[served->format.family].direct;

    // The file speaks of the mode that its template starts in.
    struct sampling *usual = served->format.thinks ? &served->thinking : &served->direct;
    float top_k = (float)usual->top_k;
    prefer_file(file, "general.sampling.temp", TEMPERATURE_MAX, &usual->temperature);
    prefer_file(file, "general.sampling.top_p", 1, &usual->top_p);
    prefer_file(file, "general.sampling.min_p", 1, &usual->min_p);
    prefer_file(file, "general.sampling.top_k", VOCABULARY_MAX, &top_k);
    usual->top_k = (uint32_t)top_k;
}

uint64_t served_memory(const struct gguf *file)
{
    return tokenizer_memory(file, TEXT_BYTES_MAX) + json_reader_memory() +
           2 * (uint64_t)TEXT_BYTES_MAX + (TEXT_BYTES_MAX + 1) * sizeof(uint32_t);
}

bool served_open(struct served *served, struct arena *arena, const char *path, struct error *error)
{
    struct model model;
    if (!model_open(&model, path, error))
        return false;
    snprintf(served->name, sizeof served->name, "%s", model.name);
    served->tokenizer = tokenizer_load(arena, &model.gguf, TEXT_BYTES_MAX, error);
    if (served->tokenizer)
        read_chat_format(served, &model.gguf);
    model_close(&model);

    tzset(); // which allocates, and would else be left to the first date in a prompt
    served->since = time(NULL);
    served->json = json_reader_take(arena);
    served->parts = buffer_take(arena, TEXT_BYTES_MAX);
    served->rendering = buffer_take(arena, TEXT_BYTES_MAX);
    served->tokens = TAKE(arena, uint32_t, TEXT_BYTES_MAX + 1);
    return served->tokenizer || FAIL_IN(error, "%s", path);
}

bool served_has_model(const struct served *served, struct refusal *refusal)
{
    return served->tokenizer ||
           REFUSE(refusal, 503, "no_model", NULL, "there is no model: %s", served->lack.text);
}

struct sampling served_sampling(const struct served *served, const struct request *request)
{
    bool is_chat = request->kind == PROMPT_CHAT;
    bool thinks = is_chat ? chat_thought(&served->format, &request->chat) : served->format.thinks;
    struct sampling sampling = thinks ? served->thinking : served->direct;
    if (!is_chat)
        sampling.presence = 0;
    sampling.seed = random_bits();
    return sampling;
}

bool served_render(struct served *served, const struct conversation *chat, struct refusal *refusal)
{
    if (served->format.family == CHAT_UNKNOWN)
        return REFUSE(refusal, 400, "unknown_chat_template", NULL,
                      "this model's chat template is missing, or is none of those of %s; send a "
                      "prompt in its format to /v1/completions",
                      CHAT_FAMILY_NAMES);
    buffer_clear(&served->rendering);
    chat_render(&served->rendering, &served->format, chat);
    return !served->rendering.full || REFUSE_SIZE(refusal, "the chat's text", TEXT_BYTES_MAX);
}

// Returns how many tokens it wrote.
static size_t write_opening(struct served *served)
{
    served->tokens[0] = tokenizer_opening(served->tokenizer);
    return served->tokens[0] != TOKEN_NONE;
}

bool served_encode(struct served *served, struct span text, enum spelling spelling, bool open,
                   size_t *count, struct refusal *refusal)
{
    if (text.size > TEXT_BYTES_MAX)
        return REFUSE_SIZE(refusal, "the text", TEXT_BYTES_MAX);
    size_t opening = open ? write_opening(served) : 0;
    *count =
        opening + tokenizer_encode(served->tokenizer, text, spelling, served->tokens + opening);
    return true;
}

bool served_tokenize(struct served *served, struct request *request, struct refusal *refusal)
{
    request->tokens = served->tokens;
    if (request->kind == PROMPT_TEXT &&
        !served_encode(served, request->text, SPELL_CONTROLS, true, &request->token_count, refusal))
        return false;
    // A chat has no opening token but what its template spells.
    if (request->kind == PROMPT_CHAT) {
        if (!served_render(served, &request->chat, refusal))
            return false;
        request->token_count =
            chat_encode(served->tokenizer, buffer_span(&served->rendering), served->tokens);
    }
    return request->token_count > 0 || REFUSE_FIELD(refusal, "prompt", "the prompt is empty");
}

bool served_read_tokens(struct served *served, yyjson_val *array, const char *name, size_t *count,
                        struct refusal *refusal)
{
    uint32_t known = tokenizer_size(served->tokenizer);
    if (!yyjson_is_arr(array) || yyjson_arr_size(array) > TEXT_BYTES_MAX)
        return REFUSE_FIELD(refusal, name, "'%s' must be an array of token ids", name);
    yyjson_arr_iter items = yyjson_arr_iter_with(array);
    *count = 0;
    for (yyjson_val *id; (id = yyjson_arr_iter_next(&items));) {
        if (!yyjson_is_uint(id) || yyjson_get_uint(id) >= known)
            return REFUSE_FIELD(refusal, name, "%s[%zu] is not a token id from 0 to %u", name,
                                *count, known - 1);
        served->tokens[(*count)++] = (uint32_t)yyjson_get_uint(id);
    }
    return true;
}
