#include "runtime/check/bench.h"
#include "runtime/cli/command.h"
#include "runtime/cli/report.h"

#include <stdio.h>

enum { CELLS_MAX = 2 * SETTING_LIST_MAX * SETTING_LIST_MAX };

static uint32_t list_cells(const struct settings *settings, struct bench_cell *cells)
{
    const struct number_list *prefill = &settings->bench.prefill, *batch = &settings->bench.batch;
    uint32_t count = 0;
    for (uint32_t d = 0; d < settings->bench.depth.count; d++) {
        uint32_t depth = settings->bench.depth.values[d];
        for (uint32_t i = 0; i < prefill->count; i++)
            if (prefill->values[i])
                cells[count++] = (struct bench_cell){false, prefill->values[i], 1, depth};
        for (uint32_t i = 0; i < batch->count; i++)
            if (batch->values[i])
                cells[count++] =
                    (struct bench_cell){true, settings->bench.tokens, batch->values[i], depth};
    }
    return count;
}

static bool check(const struct settings *settings, struct error *error)
{
    struct bench_cell cells[CELLS_MAX];
    return list_cells(settings, cells) > 0 ||
           FAIL(error, "--prefill 0 and --batch 0 leave nothing to time");
}

static const char *work_of(const struct bench_cell *cell)
{
    return cell->decode ? "decode" : "prefill";
}

static void print_json(const struct runner *runner, const struct bench_cell *cells,
                       const double *rates, uint32_t count)
{
    struct report_json json;
    report_begin(&json, runner);
    yyjson_mut_val *list = yyjson_mut_obj_add_arr(json.doc, json.root, "cells");
    for (uint32_t i = 0; i < count; i++) {
        yyjson_mut_val *item = yyjson_mut_arr_add_obj(json.doc, list);
        yyjson_mut_obj_add_str(json.doc, item, "work", work_of(&cells[i]));
        yyjson_mut_obj_add_uint(json.doc, item, "tokens", cells[i].tokens);
        yyjson_mut_obj_add_uint(json.doc, item, "streams", cells[i].streams);
        yyjson_mut_obj_add_uint(json.doc, item, "depth", cells[i].depth);
        yyjson_mut_obj_add_real(json.doc, item, "tokens_per_second", rates[i]);
    }
    report_end(&json);
}

static bool measure_all(struct runner *runner, const struct settings *settings, struct error *error)
{
    struct bench_cell cells[CELLS_MAX];
    double rates[CELLS_MAX];
    uint32_t count = list_cells(settings, cells);
    struct demand demand = bench_demand(runner, cells, count);
    if (!runner_load(runner, &demand, false, error))
        return false;
    if (!settings->json)
        printf("%-8s %8s %8s %8s %12s\n", "work", "tokens", "streams", "depth", "tokens/s");
    for (uint32_t i = 0; i < count; i++) {
        const struct bench_cell *cell = &cells[i];
        fflush(stdout);
        if (!bench_measure(runner, cell, settings->bench.repeats, &rates[i], error))
            return false;
        if (!settings->json)
            printf("%-8s %8u %8u %8u %12.1f\n", work_of(cell), cell->tokens, cell->streams,
                   cell->depth, rates[i]);
    }
    if (settings->json)
        print_json(runner, cells, rates, count);
    return true;
}

static bool run(const struct settings *settings, struct error *error)
{
    return runner_with(settings, measure_all, error);
}

const struct command bench_command = {
    .name = "bench",
    .summary = "measure prefill and decode rates",
    .operand = OPERAND_MODEL,
    .groups = SETTINGS_DEVICE | SETTINGS_BENCH | SETTINGS_REPORT,
    .check = check,
    .run = run,
};
