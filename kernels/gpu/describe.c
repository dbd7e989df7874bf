#include "kernels/gpu/describe.h"

#include <assert.h>
#include <string.h>

static struct step_run describe_run(const struct run *run, uint32_t first_row,
                                    struct slot_record *slot)
{
    struct step_run described = {
        .slot = run->slot,
        .first_row = first_row,
        .rows = run->rows,
        .replayed = run->position ? run->position - slot->settled : 0,
        .pending = run->pending,
        .fresh = run->position == 0,
        .tail = slot->tail,
    };
    *slot = (struct slot_record){run->position + run->rows - run->pending, !slot->tail};
    return described;
}

// Single rows have first claim on the room for spread attention; longer runs get what is left.
static uint32_t spare_split_rows(const struct layout *layout, const struct step *step)
{
    uint32_t spare = layout->split_rows;
    for (uint32_t i = 0; i < step->run_count; i++)
        spare -= step->runs[i].rows == 1;
    return spare;
}

void describe_step(const struct layout *layout, uint32_t spread, struct slot_record *slots,
                   const struct step *step)
{
    const struct capacity *capacity = &layout->capacity;
    assert(step->row_count <= capacity->rows && step->output_count <= capacity->outputs);
    struct step_run *runs = (struct step_run *)(layout->step_bytes + layout->offsets.runs);
    struct step_row *rows = (struct step_row *)(layout->step_bytes + layout->offsets.rows);
    uint32_t *split_rows = (uint32_t *)(layout->step_bytes + layout->offsets.split_rows);
    uint32_t *pages = (uint32_t *)(layout->step_bytes + layout->offsets.pages);

    struct step_counts counts = {.runs = step->run_count, .outputs = step->output_count};
    uint32_t page_count = 0, partial_count = 0, spare = spare_split_rows(layout, step);
    for (const struct run *run = step->runs; run < step->runs + step->run_count; run++) {
        uint32_t own_pages = DIVIDE_UP(run->position + run->rows, PAGE_TOKENS);
        *runs = describe_run(run, counts.rows, &slots[run->slot]);
        assert(own_pages <= capacity->sequence_pages && run->pending <= capacity->pending);
        runs++;
        bool split = run->rows == 1 || run->rows <= spare;
        spare -= split && run->rows > 1 ? run->rows : 0;
        for (uint32_t i = 0; i < run->rows; i++, counts.rows++) {
            uint32_t position = run->position + i;
            rows[counts.rows] = (struct step_row){
                .token = step->tokens[counts.rows],
                .position = position,
                .pages = page_count,
                .index_in_run = i,
                .rows_after = run->rows - 1 - i,
                .split = split,
                .first_partial = partial_count,
                .partials = split ? LESSER(position / PAGE_TOKENS + 1, spread) : 1,
            };
            partial_count += rows[counts.rows].partials;
            if (split)
                split_rows[counts.split_rows++] = counts.rows;
        }
        memcpy(pages + page_count, run->pages, own_pages * sizeof *pages);
        page_count += own_pages;
    }
    memcpy(layout->step_bytes, &counts, sizeof counts);
    if (step->output_count)
        memcpy(layout->step_bytes + layout->offsets.output_rows, step->output_rows,
               step->output_count * sizeof *step->output_rows);
}

void describe_draws(const struct layout *layout, const struct draw *draws, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct draw *draw = &draws[i];
        assert(draw->adjustment_count <= ADJUSTMENTS_MAX);
        layout->draw_records[i] = (struct draw_record){
            .temperature = draw->temperature,
            .top_p = draw->top_p,
            .min_p = draw->min_p,
            .top_k = draw->top_k,
            .key = draw_key(draw->seed, draw->position),
            .adjustment_count = draw->adjustment_count,
            .first_adjustment = i * ADJUSTMENTS_MAX,
        };
        if (draw->adjustment_count)
            memcpy(layout->adjustments + (size_t)i * ADJUSTMENTS_MAX, draw->adjustments,
                   draw->adjustment_count * sizeof *draw->adjustments);
    }
}
