#include "host/runtime/pairs.h"

#include <stdio.h>
#include <string.h>

const char *pairs_value(const char *name)
{
    return name + strlen(name) + 1;
}

const char *pairs_next(const struct pairs *pairs, const char *name)
{
    if (pairs->size == 0)
        return NULL;
    const char *next = name ? pairs_value(pairs_value(name)) : pairs->bytes;
    return next < pairs->bytes + pairs->size ? next : NULL;
}

static int folded(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* What follows `prefix` in `name`, with case, '-' and '_' ignored; NULL if it does not begin so. */
static const char *after_prefix(const char *name, const char *prefix)
{
    for (; *prefix; prefix++) {
        if (*prefix == '-' || *prefix == '_')
            continue;
        name += strspn(name, "-_");
        if (folded(*name++) != folded(*prefix))
            return NULL;
    }
    return name;
}

static const char *find_with_suffix(const struct pairs *pairs, const char *wanted, const char *suffix)
{
    const char *loose = NULL;
    size_t length = strlen(wanted);
    for (const char *name = NULL; (name = pairs_next(pairs, name));) {
        if (strncmp(name, wanted, length) == 0 && strcmp(name + length, suffix) == 0)
            return pairs_value(name);
        const char *rest = after_prefix(name, wanted);
        if (rest && strcmp(rest, suffix) == 0)
            loose = pairs_value(name);
    }
    return loose;
}

const char *pairs_find(const struct pairs *pairs, const char *name)
{
    return name ? find_with_suffix(pairs, name, "") : NULL;
}

const char *pairs_item(const struct pairs *pairs, const char *name, size_t index)
{
    char suffix[32];
    snprintf(suffix, sizeof suffix, "[%zu]", index);
    const char *value = name ? find_with_suffix(pairs, name, suffix) : NULL;
    return value || index > 0 ? value : pairs_find(pairs, name);
}

const char *pairs_at(const struct pairs *pairs, const char *prefix, size_t index, const char **rest)
{
    for (const char *name = NULL; (name = pairs_next(pairs, name));) {
        const char *tail = after_prefix(name, prefix ? prefix : "");
        if (tail && index-- == 0) {
            if (rest)
                *rest = tail;
            return pairs_value(name);
        }
    }
    return NULL;
}
