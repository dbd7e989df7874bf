#include "runtime/engine/penalties.h"

_Static_assert(ADJUSTMENTS_MAX <= UINT16_MAX, "a place must fit 16 bits");

struct list {
    struct adjustment *items;
    uint32_t count;
    uint16_t *places; // by token: one more than its index in `items`, or 0
};

static struct adjustment *entry_for(struct list *list, uint32_t token)
{
    if (!list->places[token]) {
        list->items[list->count++] = (struct adjustment){.token = token, .repetition = 1};
        list->places[token] = (uint16_t)list->count;
    }
    return &list->items[list->places[token] - 1];
}

uint32_t penalties_list(struct adjustment adjustments[static ADJUSTMENTS_MAX],
                        const struct generation *generation, const uint32_t *tokens,
                        uint16_t *places)
{
    struct list list = {.items = adjustments, .places = places};
    const struct sampling *sampling = &generation->sampling;
    uint32_t end = generation->token_count, window = LESSER(end, PENALTY_WINDOW);
    if (sampling->penalty_window)
        window = LESSER(window, sampling->penalty_window);

    if (sampling->presence != 0 || sampling->frequency != 0) {
        for (uint32_t at = GREATER(end - window, generation->prompt_count); at < end; at++) {
            float presence = places[tokens[at]] ? 0 : sampling->presence;
            entry_for(&list, tokens[at])->bias -= presence + sampling->frequency;
        }
    }
    if (sampling->repetition != 1)
        for (uint32_t at = end - window; at < end; at++)
            entry_for(&list, tokens[at])->repetition = sampling->repetition;
    for (uint32_t i = 0; i < generation->bias_count; i++)
        entry_for(&list, generation->biases[i].token)->bias += generation->biases[i].amount;

    for (uint32_t i = 0; i < list.count; i++)
        places[adjustments[i].token] = 0;
    return list.count;
}
