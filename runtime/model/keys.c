#include "runtime/model/builder.h"

#include <stdio.h>
#include <string.h>

struct key_name key_name(const struct builder *builder, const char *key)
{
    struct key_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", builder->architecture, key);
    return name;
}

bool key_exists(const struct builder *builder, const char *key)
{
    return gguf_find(builder->gguf, key_name(builder, key).text);
}

uint32_t key_count(struct builder *builder, const char *key, uint32_t fallback, uint32_t most)
{
    struct key_name name = key_name(builder, key);
    uint32_t count = fallback;
    if (!fallback || key_exists(builder, key))
        ATTEMPT(builder, gguf_get_u32(builder->gguf, name.text, &count, builder->error));
    if (count == 0 || count > most)
        REFUSE(builder, "key %s is %u, and the limits are 1 and %u" USE_ANOTHER, name.text, count,
               most);
    return builder->failed ? 1 : count;
}

float key_number(struct builder *builder, const char *key)
{
    float number = 0;
    if (key_exists(builder, key))
        ATTEMPT(builder, gguf_get_float(builder->gguf, key_name(builder, key).text, &number,
                                        builder->error));
    return number;
}

float key_positive(struct builder *builder, const char *key, float fallback)
{
    float number = key_exists(builder, key) ? key_number(builder, key) : fallback;
    if (number <= 0)
        REFUSE(builder, "key %s is missing or not above 0" GGUF_REMEDY,
               key_name(builder, key).text);
    return builder->failed ? 1 : number;
}

bool key_layers(struct builder *builder, const char *key, uint32_t layers, float *entries)
{
    struct key_name name = key_name(builder, key);
    return key_exists(builder, key) &&
           ATTEMPT(builder,
                   gguf_get_floats(builder->gguf, name.text, entries, layers, builder->error));
}

void list_name(char *list, size_t size, const char *name)
{
    size_t length = strlen(list);
    snprintf(list + length, size - length, "%s%s", length ? ", " : "", name);
}
