// The prism.hadamard.* keys say which matrices expect rotated inputs. A model that is run with
// any of them misread gives no sign but nonsense, so all that is not understood is refused.
#include "runtime/model/builder.h"

#include <inttypes.h>
#include <string.h>

#define KEY(name) "prism.hadamard." name

static const char embedding_name[] = "token_embd.weight";

// Returns whether the key holds `other`, which may be NULL.
static bool read_choice(struct builder *builder, const char *key, const char *usual,
                        const char *other)
{
    struct gguf_string choice;
    if (!ATTEMPT(builder, gguf_get_string(builder->gguf, key, &choice, builder->error)))
        return false;
    if (other && gguf_string_is(choice, other))
        return true;
    if (!gguf_string_is(choice, usual))
        REFUSE(builder, "key %s is \"%.*s\", which is not supported" USE_ANOTHER, key,
               GGUF_SHOWN(choice));
    return false;
}

static bool read_flag(struct builder *builder, const char *key)
{
    bool flag = false;
    if (gguf_find(builder->gguf, key))
        ATTEMPT(builder, gguf_get_bool(builder->gguf, key, &flag, builder->error));
    return flag;
}

static float *add_signs(struct builder *builder, uint32_t width)
{
    struct hadamard *hadamard = &builder->hadamard;
    float *values = TAKE(builder->arena, float, width);
    if (hadamard->width_count < SIGN_WIDTHS_MAX)
        hadamard->signs[hadamard->width_count++] = (struct signs){width, values};
    else
        REFUSE(builder, "key " KEY("sign_widths") " passes the limit of %u widths" USE_ANOTHER,
               SIGN_WIDTHS_MAX);
    return values;
}

static void read_signs(struct builder *builder)
{
    struct gguf_value widths, values;
    if (!ATTEMPT(builder,
                 gguf_get_integers(builder->gguf, KEY("sign_widths"), &widths, builder->error) &&
                     gguf_get_integers(builder->gguf, KEY("sign_values"), &values, builder->error)))
        return;
    uint64_t taken = 0, index = 0;
    for (; index < widths.count && !builder->failed; index++) {
        int64_t width = gguf_integer_at(&widths, index);
        if (width < 1 || width > WIDTH_MAX || (uint64_t)width > values.count - taken)
            break;
        float *signs = add_signs(builder, (uint32_t)width);
        for (int64_t i = 0; i < width; i++) {
            int64_t sign = gguf_integer_at(&values, taken++);
            if (sign != 1 && sign != -1)
                REFUSE(builder, "key " KEY("sign_values") " holds %" PRId64 ", not 1 or -1%s", sign,
                       GGUF_REMEDY);
            signs[i] = (float)sign;
        }
    }
    if (index < widths.count || taken < values.count)
        REFUSE(builder, "key " KEY("sign_widths") " does not add up to the %" PRIu64 " signs%s",
               values.count, GGUF_REMEDY);
}

static void read_weight_names(struct builder *builder)
{
    const struct gguf *gguf = builder->gguf;
    struct gguf_value names;
    if (!ATTEMPT(builder, gguf_get_strings(gguf, KEY("weight_names"), &names, builder->error)))
        return;
    while (names.count && !builder->failed) {
        struct gguf_string name = gguf_take_string(&names);
        char text[sizeof gguf->tensors->name] = {0};
        memcpy(text, name.bytes, LESSER(name.length, sizeof text - 1));
        const struct gguf_tensor *tensor = gguf_find_tensor(gguf, text);
        if (tensor && strcmp(text, embedding_name) != 0)
            builder->marks[tensor - gguf->tensors].rotated = true;
        else
            REFUSE(builder, "key " KEY("weight_names") " lists %s, which is %s" GGUF_REMEDY, text,
                   tensor ? "the embedding" : "not in the file");
    }
}

static void read_inverse_names(struct builder *builder)
{
    const char *key = KEY("inverse_weight_names");
    struct gguf_value names;
    if (!gguf_find(builder->gguf, key) ||
        !ATTEMPT(builder, gguf_get_strings(builder->gguf, key, &names, builder->error)))
        return;
    builder->hadamard.embedding_rotated = names.count > 0;
    while (names.count) {
        struct gguf_string name = gguf_take_string(&names);
        if (!gguf_string_is(name, embedding_name))
            REFUSE(builder, "key %s lists %.*s, but only %s is supported" USE_ANOTHER, key,
                   GGUF_SHOWN(name), embedding_name);
    }
}

void hadamard_read(struct builder *builder)
{
    const struct gguf *gguf = builder->gguf;
    struct hadamard *hadamard = &builder->hadamard;
    if (!gguf_find(gguf, KEY("version")) && !gguf_find(gguf, KEY("weight_names")))
        return;
    uint32_t version = 1;
    ATTEMPT(builder, gguf_get_u32(gguf, KEY("version"), &version, builder->error));
    if (version != 1 && version != 2)
        REFUSE(builder, "key " KEY("version") " is %u, and only 1 and 2 are supported" USE_ANOTHER,
               version);
    ATTEMPT(builder, gguf_get_u32(gguf, KEY("block_size"), &hadamard->block, builder->error));
    if (__builtin_popcount(hadamard->block) != 1 || hadamard->block < ROTATION_BLOCK_MIN ||
        hadamard->block > ROTATION_BLOCK_MAX)
        REFUSE(builder, "key " KEY("block_size") " is %u, not a power of two from %u to %u%s",
               hadamard->block, ROTATION_BLOCK_MIN, ROTATION_BLOCK_MAX, USE_ANOTHER);
    read_choice(builder, KEY("transform"), "normalized-sylvester-walsh-hadamard", NULL);
    read_choice(builder, KEY("axis"), "input-last-dimension", NULL);
    hadamard->all_positive = read_choice(builder, KEY("sign_mode"), "explicit", "identity");
    if (!hadamard->all_positive)
        read_signs(builder);
    read_weight_names(builder);
    read_inverse_names(builder);
    hadamard->heads_grouped = read_flag(builder, KEY("gdn_v_grouped"));
    hadamard->tied_head = read_flag(builder, KEY("tied_output"));

    bool shares_rotated = hadamard->embedding_rotated && !gguf_find_tensor(gguf, "output.weight");
    if (hadamard->tied_head != (version == 2) || hadamard->tied_head != shares_rotated)
        REFUSE(builder,
               "key " KEY(
                   "tied_output") " must be true, and the version 2, exactly when "
                                  "a rotated embedding stands in for output.weight" GGUF_REMEDY);
}

static const float *find_signs(struct builder *builder, const struct matrix *matrix)
{
    const struct hadamard *hadamard = &builder->hadamard;
    for (uint32_t i = 0; i < hadamard->width_count; i++)
        if (hadamard->signs[i].width == matrix->inputs)
            return hadamard->signs[i].values;
    if (!hadamard->all_positive)
        REFUSE(builder, "key " KEY("sign_widths") " lacks %u, the width of %s" GGUF_REMEDY,
               matrix->inputs, matrix->name);
    float *signs = add_signs(builder, matrix->inputs);
    for (uint32_t i = 0; i < matrix->inputs; i++)
        signs[i] = 1;
    return signs;
}

void hadamard_rotate_part(struct builder *builder, struct projection *projection)
{
    if (builder->failed)
        return;
    struct projection_part *part = &projection->parts[projection->part_count - 1];
    uint32_t block = builder->hadamard.block;
    if (projection->inputs % block)
        REFUSE(builder,
               "key " KEY("block_size") " is %u, which does not divide %u, the width of %s%s",
               block, projection->inputs, part->matrix.name, GGUF_REMEDY);
    part->rotated = true;
    projection->rotation = (struct rotation){block, find_signs(builder, &part->matrix)};
}
