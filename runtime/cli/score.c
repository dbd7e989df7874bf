#include "runtime/check/score.h"
#include "runtime/base/files.h"
#include "runtime/cli/command.h"
#include "runtime/cli/report.h"
#include "runtime/text/tokenizer.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_WINDOW = 512 };

static bool same_file(const char *one, const char *other)
{
    struct stat a, b;
    return !stat(one, &a) && !stat(other, &b) && S_ISREG(a.st_mode) && files_are_one(&a, &b);
}

static bool check(const struct settings *settings, struct error *error)
{
    if (!*settings->score.text == !*settings->score.ids)
        return FAIL(error, "give either --text FILE or --ids FILE");
    const char *inputs[] = {settings->model, settings->score.text, settings->score.ids};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        if (same_file(settings->score.logits, inputs[i]))
            return FAIL(error, "--logits would overwrite %s", inputs[i]);
    return true;
}

static bool parse_ids(const char *text, uint32_t vocabulary, uint32_t *tokens, uint32_t *count,
                      struct error *error)
{
    static const char space[] = " \t\n\v\f";
    for (text += strspn(text, space); *text; text += strspn(text, space)) {
        size_t length = strcspn(text, space);
        char *end;
        uint64_t id = strtoull(text, &end, 10);
        if (!isdigit((unsigned char)*text) || end != text + length || id >= vocabulary)
            return FAIL(error, "item %u, '%.*s', is not a token id from 0 to %u", *count + 1,
                        (int)LESSER(length, 32), text, vocabulary - 1);
        tokens[(*count)++] = (uint32_t)id;
        text = end;
    }
    return true;
}

static bool tokenize(const char *text, const struct model *model, uint32_t *tokens, uint32_t *count,
                     struct error *error)
{
    struct arena arena = {0};
    struct tokenizer *tokenizer = tokenizer_load(&arena, &model->gguf, strlen(text), error);
    bool usable = tokenizer && (tokenizer_size(tokenizer) <= model->ops.vocabulary ||
                                FAIL(error, "the tokenizer has more tokens than the model"));
    if (usable && *text) {
        if (tokenizer_opening(tokenizer) != TOKEN_NONE)
            tokens[(*count)++] = tokenizer_opening(tokenizer);
        *count += tokenizer_encode(tokenizer, span_of(text), SPELL_WORDS, tokens + *count);
    }
    arena_free(&arena);
    return usable;
}

static bool read_job(struct score_job *job, struct arena *arena, const struct model *model,
                     const struct settings *settings, struct error *error)
{
    bool of_ids = *settings->score.ids;
    const char *path = of_ids ? settings->score.ids : settings->score.text;
    const char *text = files_read_text(arena, path, SCORE_FILE_BYTES_MAX, error);
    if (!text)
        return false;
    uint32_t *tokens = TAKE(arena, uint32_t, strlen(text) + 1);
    *job = (struct score_job){.tokens = tokens, .batch = settings->score.batch};
    if (of_ids && !parse_ids(text, model->ops.vocabulary, tokens, &job->count, error))
        return FAIL_IN(error, "%s", path);
    if (!of_ids && !tokenize(text, model, tokens, &job->count, error))
        return FAIL_IN(error, "%s", settings->model);
    if (job->count == 0)
        return FAIL(error, "%s holds nothing to score", path);
    job->window = settings->score.window;
    if (!job->window)
        job->window = of_ids ? job->count : LESSER(TEXT_WINDOW, model->context_length);
    return true;
}

static void print_score(const struct runner *runner, const struct score_job *job,
                        struct score score, bool as_json)
{
    double perplexity = score.predictions ? exp(score.surprise / score.predictions) : NAN;
    if (as_json) {
        struct report_json json;
        report_begin(&json, runner);
        yyjson_mut_obj_add_uint(json.doc, json.root, "tokens", job->count);
        yyjson_mut_obj_add_uint(json.doc, json.root, "predictions", score.predictions);
        yyjson_mut_obj_add_real(json.doc, json.root, "perplexity", perplexity);
        report_end(&json);
    } else if (score.predictions) {
        printf("perplexity %.4f over %u predictions\n", perplexity, score.predictions);
    } else {
        puts("no perplexity: that takes two tokens in a window");
    }
}

static bool score_job(struct runner *runner, struct score_job *job, const struct settings *settings,
                      struct error *error)
{
    struct demand demand = score_demand(job);
    if (!runner_load(runner, &demand, false, error))
        return false;
    const char *path = settings->score.logits;
    job->logits = *path ? fopen(path, "wbe") : NULL;
    if (*path && !job->logits)
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    struct score score;
    bool done = score_measure(runner, job, &score, error);
    if (job->logits && fclose(job->logits) != 0 && done)
        return FAIL(error, "cannot write %s: %s", path, strerror(errno));
    if (done)
        print_score(runner, job, score, settings->json);
    return done;
}

static bool score_file(struct runner *runner, const struct settings *settings, struct error *error)
{
    struct arena arena = {0};
    struct score_job job;
    bool done = read_job(&job, &arena, &runner->model, settings, error) &&
                score_job(runner, &job, settings, error);
    arena_free(&arena);
    return done;
}

static bool run(const struct settings *settings, struct error *error)
{
    return runner_with(settings, score_file, error);
}

const struct command score_command = {
    .name = "score",
    .summary = "give the perplexity of a text, or the logits of token ids",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_DEVICE | SETTINGS_SCORE | SETTINGS_REPORT,
    .check = check,
    .run = run,
};
