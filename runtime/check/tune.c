// First the arithmetic, which all widths share. Then each rule climbs from the built-in choice to
// whichever neighbour is faster, narrow widths first, for as long as its share of the time lasts.
#include "runtime/check/tune.h"

#include "kernels/gpu/stored.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/check/candidates.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SUBJECTS_MAX = 24 };

static const double WORTHWHILE = 0.99; // a smaller gain is noise

// These buckets are searched. Those between only choose between their neighbours' winners.
static bool is_searched(uint32_t width)
{
    return __builtin_popcount(width) == 1 && (width <= RIG_OUTPUTS || width == STEP_ROWS_MAX);
}

// A subject's rules in the profile under test.
struct entry {
    struct subject subject;
    uint32_t widest;
    struct rule *slices, *rules; // rules[bucket]; `slices` is NULL where they are free
};

struct tuner {
    struct tuning *tuning;
    struct rig rig;
    struct method *method;
    double end;
    uint32_t entry_count;
    struct entry entries[SUBJECTS_MAX];
};

// ---- The arithmetic ----

static void apply_half_attention(void *context, uint32_t entry)
{
    struct gpu_executor *executor = context;
    struct arithmetic arithmetic = executor->method.arithmetic;
    arithmetic.half_attention = entry;
    gpu_executor_set_arithmetic(executor, arithmetic);
}

// The geometric mean of the layers' times at these widths, with and without f16 attention. It is
// infinite if the logits are wrong.
static bool rate_arithmetic(struct rig *rig, double *cost, struct error *error)
{
    static const uint32_t WIDTHS[] = {1, 1, 8, STEP_ROWS_MAX};
    struct race race = {{TOPIC_ARITHMETIC}, 0, 2, apply_half_attention, rig->executor};
    const size_t count = COUNT_OF(WIDTHS);
    double costs[2] = {1, 1};
    for (size_t i = 0; i < count; i++) {
        race.width = WIDTHS[i];
        if (!rig_race(rig, &race, error))
            return false;
        costs[0] *= race.seconds[0];
        costs[1] *= race.seconds[1];
    }
    bool half = costs[1] < costs[0] * WORTHWHILE, right;
    apply_half_attention(rig->executor, half);
    if (!rig_judge(rig, &right, error))
        return false;
    *cost = right ? pow(costs[half], 1.0 / (double)count) : INFINITY;
    return true;
}

// Masked SAD is one instruction only where the profile asks for it, and packed f16 is no match for
// a real dot product.
static uint32_t list_arithmetics(struct arithmetic *list, const struct gpu_executor *executor)
{
    uint32_t count = 1;
    list[0] = list[1] = executor->method.arithmetic;
    if (list->product == PRODUCT_DOT)
        list[count++].trits = !list->trits;
    if (list->product == PRODUCT_SAD)
        list[count++].product = PRODUCT_HALF;
    return count;
}

static bool choose_arithmetic(struct tuner *tuner, struct error *error)
{
    struct gpu_executor *executor = tuner->rig.executor;
    struct arithmetic list[2], chosen = executor->method.arithmetic;
    uint32_t count = list_arithmetics(list, executor);
    double best = INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        gpu_executor_set_arithmetic(executor, list[i]);
        double cost = INFINITY;
        // The model may not suit the other packing. Any other failure will come again.
        if (rig_load(&tuner->rig, error) ? !rate_arithmetic(&tuner->rig, &cost, error) : i == 0)
            return false;
        if (cost < best * WORTHWHILE) {
            best = cost;
            chosen = executor->method.arithmetic;
        }
        tuner->tuning->timed++;
        tuner->tuning->dropped += isinf(cost) != 0;
    }
    if (isinf(best))
        return FAIL(error, "this GPU gives wrong logits with every kernel; use --device cpu");
    gpu_executor_set_arithmetic(executor, chosen);
    return rig_load(&tuner->rig, error);
}

// ---- A rule for each subject and width ----

static void add_entry(struct tuner *tuner, struct subject subject, uint32_t widest)
{
    struct entry *entry = tuner->entries, *end = entry + tuner->entry_count;
    while (entry < end && memcmp(&entry->subject, &subject, sizeof subject) != 0)
        entry++;
    if (entry < end)
        entry->widest = GREATER(entry->widest, widest);
    else if (tuner->entry_count < SUBJECTS_MAX)
        tuner->entries[tuner->entry_count++] = (struct entry){subject, widest};
}

// A rule's sizes are upper limits, so smaller shapes must come first.
static int compare_entries(const void *a, const void *b)
{
    const struct subject *one = a, *other = b;
    return one->inputs != other->inputs ? (int)one->inputs - (int)other->inputs
                                        : (int)one->outputs - (int)other->outputs;
}

static void list_entries(struct tuner *tuner)
{
    const struct layout *layout = &tuner->rig.executor->layout;
    for (const struct placed_op *op = layout->placed + 1; op < layout->placed + layout->ops->count;
         op++) {
        enum op_kind kind = op->op->kind;
        for (enum side side = 0; side < SIDE_COUNT; side++)
            FOR_EACH_BANK (bank, &op->sides[side])
                add_entry(tuner, subject_of(bank),
                          kind == OP_HEAD ? RIG_OUTPUTS
                          : bank->experts ? EXPERT_ITEM_ROWS
                                          : STEP_ROWS_MAX);
        if (kind == OP_ATTENTION || kind == OP_DELTA_NET)
            add_entry(tuner,
                      (struct subject){kind == OP_ATTENTION ? TOPIC_ATTENTION : TOPIC_DELTA_NET},
                      STEP_ROWS_MAX);
    }
    qsort(tuner->entries, tuner->entry_count, sizeof *tuner->entries, compare_entries);
}

// Spells out the built-in choices, ahead of the built-in rules, so that each can change alone.
static void spell_out_rules(struct tuner *tuner)
{
    const struct method before = *tuner->method;
    struct profile *profile = &tuner->method->profile;
    struct rule *next = profile->rules;
    for (struct entry *entry = tuner->entries; entry < tuner->entries + tuner->entry_count;
         entry++) {
        struct subject is = entry->subject;
        struct condition condition = {
            .routed = is.routed, .inputs = is.inputs, .outputs = is.outputs};
        if (before.exact && is_tiled(is.topic)) {
            entry->slices = next;
            *next++ = (struct rule){TOPIC_SLICES,
                                    {.inputs = is.inputs, .outputs = is.outputs},
                                    {.slices = method_slices(&before, is.inputs, is.outputs)}};
        }
        entry->rules = next;
        for (uint32_t i = 0; i < BUCKET_COUNT && bucket_widths[i] <= entry->widest; i++) {
            condition.width = bucket_widths[i];
            *next++ =
                (struct rule){is.topic, condition, method_choose(&before, is.topic, condition)};
        }
    }
    memcpy(next, before.profile.rules, before.profile.rule_count * sizeof *next);
    profile->rule_count += (uint32_t)(next - profile->rules);
}

static bool is_covered_by(const struct rule *rule, const struct rule *wider)
{
    struct condition widened = rule->condition;
    widened.width = wider->condition.width;
    return rule->topic == wider->topic && rule->condition.width < widened.width &&
           memcmp(&widened, &wider->condition, sizeof widened) == 0 &&
           choices_equal(&rule->choice, &wider->choice);
}

// Leaves out each rule that the next one repeats.
static void merge_rules(struct profile *profile)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < profile->rule_count; i++)
        if (i + 1 == profile->rule_count ||
            !is_covered_by(&profile->rules[i], &profile->rules[i + 1]))
            profile->rules[kept++] = profile->rules[i];
    profile->rule_count = kept;
}

// ---- The search ----

struct search {
    struct entry *entry;
    uint32_t bucket;
    struct candidates candidates;
    struct candidate heat[RIG_ENTRIES_MAX]; // the first is the best so far
    struct finding finding;
    bool checked; // the best so far has had its check
};

static struct candidate current(const struct entry *entry, uint32_t bucket)
{
    return (struct candidate){entry->rules[bucket].choice,
                              entry->slices ? entry->slices->choice.slices : SLICES_FREE};
}

static void apply_candidate(void *context, uint32_t index)
{
    struct search *search = context;
    search->entry->rules[search->bucket].choice = search->heat[index].choice;
    if (search->entry->slices)
        search->entry->slices->choice.slices = search->heat[index].slices;
}

// At width 1 the slices change the bytes, so the judge is the reference and not the anchors.
static bool check(struct tuner *tuner, uint32_t width, bool *right, struct error *error)
{
    return width == 1 ? rig_judge(&tuner->rig, right, error)
                      : rig_check(&tuner->rig, width, right, error);
}

// Makes the fastest entry that passes its check the best so far.
static bool crown(struct tuner *tuner, struct search *search, struct race *race,
                  struct error *error)
{
    uint32_t winner = 0;
    for (bool right = false; !right;) {
        winner = 0;
        for (uint32_t i = 1; i < race->count; i++)
            if (race->seconds[i] < fmin(race->seconds[winner], race->seconds[0] * WORTHWHILE))
                winner = i;
        apply_candidate(search, winner);
        // If all fail, the fault lies in another rule, and this one stays as it was.
        if (winner == 0 && (search->checked || isinf(race->seconds[0])))
            break;
        if (!check(tuner, race->width, &right, error))
            return false;
        tuner->tuning->dropped += !right;
        race->seconds[winner] = right ? race->seconds[winner] : INFINITY;
    }
    search->checked = true;
    search->heat[0] = search->heat[winner];
    search->finding.seconds =
        isinf(race->seconds[winner]) ? search->finding.seconds_before : race->seconds[winner];
    return true;
}

// Races the next few candidates against the best so far.
static bool run_heat(struct tuner *tuner, struct search *search, struct error *error)
{
    struct candidates *candidates = &search->candidates;
    struct race race = {search->entry->subject,
                        rig_step_width(&tuner->rig, search->entry->subject, candidates->width), 1,
                        apply_candidate, search};
    uint32_t room = LESSER(RIG_ENTRIES_MAX, 2 + 2 * pool_size(tuner->rig.pool));
    while (race.count < room && candidates->raced < candidates->count)
        search->heat[race.count++] = candidates->all[candidates->raced++];
    if (!rig_race(&tuner->rig, &race, error))
        return false;
    tuner->tuning->timed += race.count - 1;
    if (search->finding.seconds_before == 0)
        search->finding.seconds_before = race.seconds[0];
    return crown(tuner, search, &race, error);
}

static void add_other_widths(struct search *search)
{
    const struct entry *entry = search->entry;
    uint32_t below = search->bucket ? search->bucket - 1 : 0, above = search->bucket + 1;
    while (!is_searched(bucket_widths[below]))
        below--;
    struct candidate narrower = current(entry, below);
    candidates_add(&search->candidates, narrower);
    if (is_tiled(entry->subject.topic)) {
        narrower.choice.tiling.columns *= 2;
        narrower.choice.tiling.own_columns *= 2;
        candidates_add(&search->candidates, narrower);
    }
    if (is_searched(search->candidates.width))
        return;
    while (!is_searched(bucket_widths[above]))
        above++;
    candidates_add(&search->candidates, current(entry, above));
}

static bool search_rule(struct tuner *tuner, struct entry *entry, uint32_t bucket, double end,
                        struct error *error)
{
    uint32_t width = bucket_widths[bucket];
    struct search search = {entry,
                            bucket,
                            {tuner->method, entry->subject, width},
                            {current(entry, bucket)},
                            {entry->subject, width}};
    struct candidates *candidates = &search.candidates;
    if (entry->subject.routed == ROUTED_YES && !is_searched(width)) {
        entry->rules[bucket].choice = entry->rules[bucket + 1].choice; // no item asks for it
        return true;
    }
    candidates_add(candidates, search.heat[0]);
    candidates->raced = candidates->count;
    add_other_widths(&search);
    if (is_searched(width))
        candidates_add_starts(candidates, search.heat[0]);
    do {
        if (is_searched(width) &&
            candidates->count - candidates->raced < pool_size(tuner->rig.pool))
            candidates_add_neighbours(candidates, search.heat[0]);
        if (!run_heat(tuner, &search, error))
            return false;
        if (is_searched(width) && candidates->raced == candidates->count)
            candidates_add_neighbours(candidates, search.heat[0]);
    } while (candidates->raced < candidates->count && clock_seconds() < end);
    tuner->tuning->findings[tuner->tuning->finding_count++] = search.finding;
    return true;
}

// One stream and prefill matter most, so they go first and get the most time.
static const struct {
    uint32_t width, share;
} AGENDA[] = {{1, 10}, {STEP_ROWS_MAX, 12},
              {2, 3},  {4, 4},
              {8, 6},  {16, 6},
              {32, 6}, {64, 6},
              {3, 1},  {6, 1},
              {12, 1}, {24, 1},
              {48, 1}, {128, 1},
              {256, 1}};
_Static_assert(COUNT_OF(AGENDA) == BUCKET_COUNT, "every bucket is tuned");

static bool search_all(struct tuner *tuner, struct error *error)
{
    uint32_t shares = 0;
    for (size_t i = 0; i < COUNT_OF(AGENDA); i++)
        shares += AGENDA[i].share * tuner->entry_count;
    struct progress progress = progress_begin("tuning", shares);
    for (size_t i = 0; i < COUNT_OF(AGENDA); i++) {
        for (struct entry *entry = tuner->entries; entry < tuner->entries + tuner->entry_count;
             entry++) {
            double now = clock_seconds();
            // Most searches end early, so each may take twice its even share.
            double end =
                now + 2 * (tuner->end - now) * AGENDA[i].share / (double)(shares - progress.done);
            if (AGENDA[i].width <= entry->widest && now < tuner->end &&
                !search_rule(tuner, entry, bucket_of(AGENDA[i].width), fmin(end, tuner->end),
                             error))
                return false;
            progress_advance(&progress, AGENDA[i].share);
        }
        if (i == 0 && !rig_anchor(&tuner->rig, error))
            return false;
    }
    return true;
}

static bool tune_rules(struct tuner *tuner, const struct op_list *ops, struct error *error)
{
    list_entries(tuner);
    spell_out_rules(tuner);
    if (!search_all(tuner, error))
        return false;
    merge_rules(&tuner->method->profile);
    struct stored_name name = stored_name(tuner->rig.executor, ops);
    memcpy(tuner->tuning->path, name.path, sizeof name.path);
    return stored_write(&name, &tuner->method->profile, error);
}

bool tune(struct tuning *tuning, struct runner *runner, double seconds, struct error *error)
{
    struct gpu_executor *executor = gpu_executor_of(runner->executor);
    struct tuner tuner = {tuning, .method = &executor->method, .end = clock_seconds() + seconds};
    *tuning = (struct tuning){0};
    // An earlier tuning is no place to start: its rules would be spelt out a second time.
    char board[sizeof executor->method.profile.name];
    memcpy(board, executor->method.profile.name, sizeof board);
    if (!gpu_executor_use(executor, board, profile_text(board), error))
        return false;
    bool done = rig_open(&tuner.rig, runner->executor, &runner->model.ops, &runner->care, error) &&
                choose_arithmetic(&tuner, error) && tune_rules(&tuner, &runner->model.ops, error);
    rig_close(&tuner.rig);
    return done;
}
