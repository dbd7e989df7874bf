#include "runtime/check/selftest.h"

#include "board/extra_units.h"
#include "kernels/gpu/executor.h"
#include "runtime/check/mend.h"
#include "runtime/check/stress.h"
#include "runtime/gguf/digest.h"

#include <math.h>
#include <stdarg.h>
#include <strings.h>

enum { MENDS_MAX = 32 };

static const double START_MEMORY_SECONDS = 1.5;
static const uint64_t SOFTWARE_MEMORY_BYTES = 16 * MIB; // of the host's, which may not all be there
static const double BANDWIDTH_LEAST = 0.6;              // of the bus's nominal rate

struct progression {
    struct selftest *test;
    const char *check; // under way
    bool extra_units;  // are on
};

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[] = {"PASS", "WARN", "FAIL"};
    return names[verdict];
}

void selftest_say(const struct selftest *test, enum verdict verdict, const char *check,
                  const char *format, ...)
{
    char text[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    test->print(test->context, (struct selftest_line){verdict, check, text});
}

// The extra units are the first suspects of any wrong result, which `error` describes. Returns true
// if they were on and now are off.
static bool retreat(struct progression *at, struct error *error)
{
    const struct runner *runner = at->test->runner;
    const struct executor *executor = runner->executor;
    struct card card;
    if (!at->extra_units ||
        !card_find(&card, runner->settings->system_root, executor->pci_vendor, executor->pci_device,
                   error) ||
        !extra_units_disable(&card, error))
        return false;
    at->extra_units = false;
    selftest_say(at->test, VERDICT_WARN, at->check,
                 "%s, so the extra units are off again; leave out --extra-cus", error->text);
    return true;
}

// ---- The hardware ----

static bool give_up(struct error *error)
{
    const struct error found = *error;
    return FAIL(error, "%s; check the cooling, try --clocks stock, or use --device cpu",
                found.text);
}

static bool check_units(struct progression *at, struct stress *stress, struct error *error)
{
    at->check = "units";
    do {
        struct unit_findings found;
        if (!stress_units(stress, &found, error))
            return false;
        if (!found.wrong) {
            selftest_say(at->test, VERDICT_PASS, at->check, "%u workgroups computed exactly%s",
                         found.workgroups, at->extra_units ? ", with the extra units on" : "");
            return true;
        }
        error_set(error, "%u of %u workgroups miscomputed", found.wrong, found.workgroups);
    } while (retreat(at, error));
    return give_up(error);
}

static void judge_bandwidth(const struct selftest *test, double bytes_per_second)
{
    const struct executor *executor = test->runner->executor;
    const struct board *board = board_with_id(executor->pci_vendor, executor->pci_device);
    double rate = bytes_per_second / 1e9, nominal = board->gigabytes_per_second;
    if (rate == 0 && test->thorough)
        selftest_say(test, VERDICT_WARN, "bandwidth", "not measured: it takes a GPU and 256 MiB");
    else if (rate > 0 && nominal == 0)
        selftest_say(test, VERDICT_PASS, "bandwidth", "%.0f GB/s read; no figure to compare", rate);
    else if (rate > 0)
        selftest_say(test, rate < BANDWIDTH_LEAST * nominal ? VERDICT_WARN : VERDICT_PASS,
                     "bandwidth", "%.0f GB/s read, of a nominal %.0f%s", rate, nominal,
                     rate < BANDWIDTH_LEAST * nominal
                         ? "; check the clocks, the cooling and what else uses the GPU"
                         : "");
}

static bool check_memory(struct progression *at, struct stress *stress, struct error *error)
{
    at->check = "memory";
    uint64_t most = gpu_features(stress->gpu)->software ? SOFTWARE_MEMORY_BYTES : UINT64_MAX;
    double seconds = at->test->thorough ? INFINITY : START_MEMORY_SECONDS;
    do {
        struct memory_findings found;
        if (!stress_memory(stress, most, seconds, &found, error))
            return false;
        if (!found.wrong) {
            selftest_say(at->test, VERDICT_PASS, at->check,
                         "%.1f of %.1f MiB kept a pattern and its inverse",
                         (double)found.tested / MIB, (double)found.bytes / MIB);
            judge_bandwidth(at->test, found.bytes_per_second);
            return true;
        }
        error_set(error, "the GPU's memory lost a pattern at byte %llu of %llu",
                  (unsigned long long)found.wrong_at, (unsigned long long)found.bytes);
    } while (retreat(at, error));
    return give_up(error);
}

// Runs inside the load, on the very memory that the model is about to fill.
static bool check_hardware(void *context, struct pool *pool, struct error *error)
{
    struct progression *at = context;
    struct gpu_executor *executor = gpu_executor_of(at->test->runner->executor);
    executor->before_upload = NULL;
    struct stress stress;
    if (!stress_open(&stress, executor->gpu, pool, error) || !check_units(at, &stress, error) ||
        !check_memory(at, &stress, error))
        return false;
    at->check = "load";
    return true;
}

// ---- The kernels ----

static bool pass_exam(struct progression *at, struct exam *exam, struct error *error)
{
    struct selftest *test = at->test;
    bool on_gpu = test->runner->executor->methods->probe;
    struct grade grade;
    for (uint32_t mends = 0; exam_take(exam, &grade, error); mends++) {
        if (grade.passed) {
            selftest_say(test, VERDICT_PASS, at->check,
                         "%u kinds of op are within %.2f%% of the reference%s", grade.op_count,
                         100 * grade.worst, on_gpu ? ", and agree at every width" : "");
            return true;
        }
        struct error fault;
        error_set(&fault, "the %s (op %u) is wrong at width %u", exam_op_name(exam, grade.op),
                  grade.op, grade.width);
        *error = fault;
        if (retreat(at, error)) {
            // They had a hand in copying the weights.
            if (!mend_reload(test->runner, test->demand, error))
                return false;
            continue;
        }
        const char *change = NULL;
        if (on_gpu && mends < MENDS_MAX &&
            !mend(test->runner, test->demand, exam, grade, &change, error))
            return false;
        if (!change)
            return FAIL(error, "%s with every kernel; %s", fault.text,
                        on_gpu ? "try another driver, or use --device cpu"
                               : "check this machine's RAM, or use --device reference");
        test->proof.mended = true;
        selftest_say(test, VERDICT_WARN, at->check,
                     "%s; another choice for %s passes, and may be slower; try another driver",
                     fault.text, change);
    }
    return false;
}

static bool check_kernels(struct progression *at, struct error *error)
{
    at->check = "kernels";
    if (at->test->runner->settings->device == DEVICE_REFERENCE)
        return true;
    struct exam *exam = exam_open(at->test->runner, error);
    if (!exam)
        return false;
    bool passed = pass_exam(at, exam, error);
    exam_close(exam);
    return passed;
}

// ---- The model ----

static bool check_plan(struct progression *at, struct error *error)
{
    struct runner *runner = at->test->runner;
    at->check = "plan";
    if (!runner_plan(runner, at->test->demand, error))
        return false;
    selftest_say(at->test, VERDICT_PASS, at->check, "%.1f of %.1f MiB, with a context of %u tokens",
                 (double)plan_total(&runner->plan) / MIB,
                 (double)plan_available(&runner->plan) / MIB, runner->plan.context);
    return true;
}

static bool load_with_hash(struct progression *at, struct error *error)
{
    struct selftest *test = at->test;
    struct runner *runner = test->runner;
    const char *pinned = runner->settings->model_hash;
    bool hashed = runner->model.gguf.file_count && (*pinned || test->thorough);
    struct digest digest;
    at->check = "load";
    if (hashed && !digest_begin(&digest, &runner->model.gguf, error))
        return false;
    bool loaded = runner_load(runner, test->demand, test->show_plan, error);
    if (hashed)
        digest_end(&digest, loaded);
    if (!loaded || !hashed)
        return loaded;
    at->check = "hash";
    test->bad_file = *pinned && strcasecmp(pinned, digest.text) != 0;
    if (test->bad_file)
        return FAIL(error, "the model's XXH128 is %s, and --model-hash pins %.64s; copy it again",
                    digest.text, pinned);
    selftest_say(test, VERDICT_PASS, at->check, "%s, %s", digest.text,
                 *pinned ? "as pinned" : "which --model-hash would pin");
    return true;
}

bool selftest_run(struct selftest *test, struct error *error)
{
    struct executor *executor = test->runner->executor;
    struct progression at = {test};
    at.extra_units = test->runner->settings->extra_cus && executor->pci_vendor == PCI_VENDOR_AMD;
    if (executor->methods->probe) {
        gpu_executor_of(executor)->before_upload = check_hardware;
        gpu_executor_of(executor)->hook_context = &at;
    }
    selftest_device(test);
    selftest_linux(test);
    selftest_watchdog(test);
    bool passed = check_plan(&at, error) && load_with_hash(&at, error) && check_kernels(&at, error);
    if (passed) {
        at.check = "answer";
        passed = selftest_answer(test, error);
    }
    // Last, when the GPU is warm. One that has hung would keep the reader for ever.
    if (passed)
        selftest_sensors(test);
    else
        selftest_say(test, VERDICT_FAIL, at.check, "%s", error->text);
    return passed;
}
