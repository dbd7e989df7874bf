#include "runtime/engine/proof.h"

#include "runtime/base/arena.h"
#include "runtime/engine/batch.h"

#include <string.h>
#include <xxhash.h>

// Each step reads every weight. The second also reads the cache and the state that the first wrote.
enum { PROMPT_TOKENS = 8 };

struct trial {
    struct executor *executor;
    uint32_t vocabulary;
    float *logits;
    uint32_t tokens[PROMPT_TOKENS + 2];
    uint64_t answer;
};

static bool take_step(struct trial *trial, uint32_t position, uint32_t rows, struct error *error)
{
    static const uint32_t page = 0;
    struct executor *executor = trial->executor;
    struct batch batch;
    batch_begin(&batch);
    batch_add(&batch, (struct run){.position = position, .rows = rows, .pages = &page},
              trial->tokens + position, 1);
    struct draw draw = {.temperature = 1, .top_p = 1, .position = position + rows};
    uint32_t *chosen = &trial->tokens[draw.position];
    if (!executor->methods->forward(executor, &batch.step, error) ||
        !executor->methods->read_logits(executor, 0, trial->logits, error) ||
        !executor->methods->sample(executor, &draw, chosen, error))
        return false;
    trial->answer = XXH3_64bits_withSeed(trial->logits, trial->vocabulary * sizeof *trial->logits,
                                         trial->answer + *chosen);
    return true;
}

bool proof_run(struct executor *executor, uint32_t vocabulary, struct proof *proof,
               struct error *error)
{
    struct arena arena = {0};
    struct trial trial = {executor, vocabulary, .logits = TAKE(&arena, float, vocabulary)};
    for (uint32_t i = 0; i < PROMPT_TOKENS; i++)
        trial.tokens[i] = draw_mix(i + 1) % vocabulary;
    bool ran =
        take_step(&trial, 0, PROMPT_TOKENS, error) && take_step(&trial, PROMPT_TOKENS, 1, error);
    arena_free(&arena);
    if (!ran)
        return FAIL_IN(error, "the known-answer run");
    uint64_t recipe =
        XXH3_64bits_withSeed(executor->device, strlen(executor->device), executor->recipe);
    if (proof->recipe == recipe && proof->answer != trial.answer)
        return FAIL(error, "the known-answer run: %s no longer computes what it did at first",
                    executor->device);
    *proof = (struct proof){recipe, trial.answer, proof->mended};
    return true;
}
