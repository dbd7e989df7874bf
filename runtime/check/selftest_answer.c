// The known answer. The first start records it, when the kernels have just passed against the
// reference. Every later one with the same file, program, driver and profile must repeat it.
#include "kernels/gpu/executor.h"
#include "runtime/base/files.h"
#include "runtime/check/selftest.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

extern const char __executable_start[], etext[]; // NOLINT(*-reserved-identifier,cert-dcl*): ld's

// The checksum tells a damaged record from a wrong answer.
struct record {
    uint64_t key, answer, checksum;
};

static struct record record_of(uint64_t key, uint64_t answer)
{
    return (struct record){key, answer, XXH3_64bits_withSeed(&answer, sizeof answer, key)};
}

// All that decides the answer's bytes.
static uint64_t key_of(const struct selftest *test)
{
    const struct runner *runner = test->runner;
    const struct gpu_executor *executor = gpu_executor_of(runner->executor);
    const struct method *method = &executor->method;
    size_t program_bytes = (uintptr_t)etext - (uintptr_t)__executable_start;
    const uint64_t numbers[] = {
        runner->model.gguf.stamp,
        XXH3_64bits(__executable_start, program_bytes),
        shaders_hash(),
        XXH3_64bits(method->features.driver, strlen(method->features.driver)),
        XXH3_64bits(&method->arithmetic, sizeof method->arithmetic),
        method->features.core_side,
        test->proof.recipe,
    };
    return XXH3_64bits(numbers, sizeof numbers);
}

// Sets `*known` if an earlier start left the same answer.
static bool compare_with_record(const struct selftest *test, bool *known, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/known-answer", test->runner->settings->state_dir);
    const struct record now = record_of(key_of(test), test->proof.answer);
    struct record earlier = {0};
    struct arena arena = {0};
    size_t bytes;
    const void *stored = files_read(&arena, path, sizeof earlier, &bytes, error);
    if (stored && bytes == sizeof earlier)
        memcpy(&earlier, stored, bytes);
    arena_free(&arena);
    *known = earlier.checksum == record_of(now.key, earlier.answer).checksum;
    if (!*known && !files_replace(path, &now, sizeof now, error))
        selftest_say(test, VERDICT_WARN, "answer", "the next start cannot compare its own: %s",
                     error->text);
    return !*known || earlier.answer == now.answer ||
           FAIL(error,
                "the answer is %016" PRIx64 ", and was %016" PRIx64 " at an earlier start; the "
                "GPU or the model's file is failing; if neither is, delete %.200s",
                now.answer, earlier.answer, path);
}

bool selftest_answer(struct selftest *test, struct error *error)
{
    const struct runner *runner = test->runner;
    // A CPU's bytes also depend on the system's libm, and its run can take many seconds.
    bool on_gpu = runner->executor->methods->probe, twice = on_gpu || test->thorough, known = false;
    for (int run = 0; run <= twice; run++)
        if (!proof_run(runner->executor, runner->model.ops.vocabulary, &test->proof, error))
            return false;
    if (on_gpu && runner->model.gguf.file_count && !compare_with_record(test, &known, error))
        return false;
    selftest_say(test, VERDICT_PASS, "answer", "%016" PRIx64 "%s%s", test->proof.answer,
                 twice ? ", twice" : "", known ? ", as at an earlier start" : "");
    return true;
}
