#include "runtime/engine/runner.h"

#include "board/board.h"
#include "runtime/base/files.h"
#include "runtime/base/log.h"
#include "runtime/engine/host_memory.h"

#include <stdio.h>

// A CPU's rate stops rising near 64 rows (`trivet bench --prefill 8,16,32,64,128`, 2B shape, one
// AVX-512 core). A prompt gets that many beside an answer in every slot.
enum { CPU_STEP_ROWS = 64 + SLOTS_MAX };

static struct executor_options options_from(const struct settings *settings)
{
    return (struct executor_options){
        .threads = settings->threads,
        .board = *settings->board ? settings->board : NULL,
        .software_gpu = settings->device == DEVICE_GPU,
        .without_dot = settings->gpu_without & GPU_FEATURE_DOT,
        .without_matrix = settings->gpu_without & GPU_FEATURE_MATRIX,
    };
}

static struct executor *open_device(const struct settings *settings, const struct op_list *ops,
                                    struct error *no_gpu, struct error *error)
{
    struct executor_options options = options_from(settings);
    if (settings->device == DEVICE_REFERENCE)
        return reference_executor_open(&options, error);
    if (settings->device == DEVICE_CPU)
        return cpu_executor_open(&options, error);

    char folder[SETTING_TEXT_MAX + 1];
    snprintf(folder, sizeof folder, "%s/", settings->state_dir);
    struct error no_folder;
    if (files_make_folders(folder, &no_folder))
        options.state_dir = settings->state_dir;
    options.ops = ops;
    struct executor *gpu = gpu_executor_open(&options, error);
    if (gpu && !options.state_dir)
        log_line("%s; shaders will be compiled at every start", no_folder.text);
    if (gpu || settings->device == DEVICE_GPU)
        return gpu;
    *no_gpu = *error;
    return cpu_executor_open(&options, error);
}

static bool adopt(struct runner *runner, struct executor *executor)
{
    runner->executor = executor;
    if (!executor)
        model_close(&runner->model);
    return executor != NULL;
}

bool runner_open_device(struct runner *runner, const struct settings *settings,
                        const struct op_list *ops, struct error *error)
{
    *runner = (struct runner){.settings = settings};
    if (*settings->board && !board_named(settings->board, error))
        return false;
    struct executor *executor = open_device(settings, ops, &runner->no_gpu, error);
    runner->executor = executor;
    if (executor)
        runner->budget = (struct budget){host_memory_available(""), executor->memory_bytes,
                                         executor->shares_ram};
    return executor;
}

bool runner_open(struct runner *runner, const struct settings *settings, struct error *error)
{
    struct model model;
    if (!model_open(&model, settings->model, error))
        return false;
    bool opened = runner_open_device(runner, settings, &model.ops, error);
    runner->model = model;
    return adopt(runner, opened ? runner->executor : NULL);
}

bool runner_imagine(struct runner *runner, const struct settings *settings, struct error *error)
{
    const struct board *board = board_named(settings->board, error);
    if (!board)
        return false;
    if (!board->typical_memory)
        return FAIL(error, "%s boards have no typical memory; plan on the machine, without --board",
                    board->name);
    *runner = (struct runner){.budget = {UINT64_MAX, board->typical_memory, board->is_apu}};
    struct executor_options options = options_from(settings);
    options.measure_only = true;
    if (!model_open(&runner->model, settings->model, error) ||
        !adopt(runner, gpu_executor_open(&options, error)))
        return false;
    snprintf(runner->executor->device, sizeof runner->executor->device, "a typical %s",
             board->title);
    return true;
}

uint32_t runner_step_rows(const struct runner *runner)
{
    return runner->budget.gpu ? STEP_ROWS_MAX : CPU_STEP_ROWS;
}

bool runner_plan(struct runner *runner, const struct demand *demand, struct error *error)
{
    return plan_make(&runner->plan, runner->executor, &runner->model.ops, demand, runner->budget,
                     error);
}

void runner_describe(const struct runner *runner, void (*print)(const char *line))
{
    char line[1024];
    snprintf(line, sizeof line, "%s (%s) on %s%s%s", runner->model.name, runner->model.architecture,
             runner->executor->device, *runner->no_gpu.text ? "; no GPU: " : "",
             runner->no_gpu.text);
    print(line);
}

static void log_text(const char *line)
{
    log_line("%s", line);
}

bool runner_load(struct runner *runner, const struct demand *demand, bool show_plan,
                 struct error *error)
{
    if (!runner_plan(runner, demand, error))
        return false;
    runner_describe(runner, log_text);
    if (show_plan)
        plan_describe(&runner->plan, log_text);
    struct executor *executor = runner->executor;
    return care_start(&runner->care, executor, runner->settings, error) &&
           executor->methods->load(executor, &runner->model.ops, &runner->plan.capacity, error);
}

void runner_close(struct runner *runner)
{
    runner->executor->methods->close(runner->executor);
    model_close(&runner->model);
}

bool runner_with(const struct settings *settings, runner_job *job, struct error *error)
{
    struct runner runner;
    if (!runner_open(&runner, settings, error))
        return false;
    bool done = job(&runner, settings, error);
    runner_close(&runner);
    return done;
}
