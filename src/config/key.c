#include "config/key.h"

#include <string.h>

bool key_is_index(const char *element)
{
    if (*element != '[')
        return false;
    size_t digits = strspn(element + 1, "0123456789");
    return digits && element[digits + 1] == ']';
}

GStrv key_split(const char *key)
{
    GPtrArray *elements = g_ptr_array_new();
    for (const char *at = key; *at;) {
        const char *close = *at == '[' ? strchr(at, ']') : NULL;
        size_t length = close ? (size_t)(close - at) + 1 : strcspn(at + 1, ".[") + 1;
        if (*at == '.')
            length = 1;
        else if (close && !key_is_index(at))
            g_ptr_array_add(elements, g_strndup(at + 1, length - 2));
        else
            g_ptr_array_add(elements, g_strndup(at, length));
        at += length;
    }
    g_ptr_array_add(elements, NULL);
    return (GStrv)g_ptr_array_free(elements, false);
}

char *key_join(char *const *elements, unsigned count)
{
    GString *key = g_string_new(NULL);
    for (unsigned i = 0; i < count && elements[i]; i++) {
        if (i && !key_is_index(elements[i]))
            g_string_append_c(key, '.');
        g_string_append(key, elements[i]);
    }
    return g_string_free(key, false);
}

char *word_relax(const char *word)
{
    char *relaxed = g_malloc(strlen(word) + 1);
    char *end = relaxed;
    for (; *word; word++)
        if (*word != '-' && *word != '_')
            *end++ = g_ascii_tolower(*word);
    *end = '\0';
    return relaxed;
}

char *key_relax(const char *key)
{
    g_auto(GStrv) elements = key_split(key);
    g_autofree char *joined = key_join(elements, G_MAXUINT);
    return word_relax(joined);
}

int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}
