// A model on a device: opened, planned, then loaded.
#pragma once

#include "runtime/base/settings.h"
#include "runtime/engine/care.h"
#include "runtime/engine/plan.h"
#include "runtime/model/model.h"

struct runner {
    const struct settings *settings;
    struct model model;
    struct executor *executor;
    struct error no_gpu; // why `auto` took the CPU; else empty
    struct budget budget;
    struct plan plan;
    bool warm; // a benchmark has run
    struct care care;
};

// Opens the model and the device that the settings name. A failure leaves nothing to close.
bool runner_open(struct runner *runner, const struct settings *settings, struct error *error);

// The device alone, for `ops` or NULL. The caller may then put a model of its own in the runner.
bool runner_open_device(struct runner *runner, const struct settings *settings,
                        const struct op_list *ops, struct error *error);

// The same as runner_open for a typical board of the kind that --board names. It can plan, but not
// load.
bool runner_imagine(struct runner *runner, const struct settings *settings, struct error *error);

// The rows of a full step: on a CPU more gain nothing, and would keep a cancel waiting.
uint32_t runner_step_rows(const struct runner *runner);

bool runner_plan(struct runner *runner, const struct demand *demand, struct error *error);

// One line: the model, the device and why it was chosen.
void runner_describe(const struct runner *runner, void (*print)(const char *line));

// Plans, says where the model will run (and with `show_plan` in what memory), and loads.
bool runner_load(struct runner *runner, const struct demand *demand, bool show_plan,
                 struct error *error);

void runner_close(struct runner *runner);

// Opens a runner, gives it to `job`, and closes it.
typedef bool runner_job(struct runner *runner, const struct settings *settings,
                        struct error *error);
bool runner_with(const struct settings *settings, runner_job *job, struct error *error);
