#include "config/match.h"

#include "base/suggest.h"
#include "config/key.h"

#include <string.h>

static GStrv relax_all(char *const *words)
{
    GStrv relaxed = g_new0(char *, g_strv_length((GStrv)words) + 1);
    for (unsigned i = 0; words[i]; i++)
        relaxed[i] = word_relax(words[i]);
    return relaxed;
}

static void pattern_free(void *data)
{
    struct pattern *pattern = data;
    g_strfreev(pattern->words);
    g_strfreev(pattern->relaxed);
    g_free(pattern);
}

static void add_pattern(GPtrArray *patterns, const char *prefix, const char *key, struct pattern pattern)
{
    g_autofree char *whole = g_strconcat(prefix, ".", key, NULL);
    pattern.words = key_split(whole);
    pattern.relaxed = relax_all(pattern.words);
    g_ptr_array_add(patterns, g_memdup2(&pattern, sizeof pattern));
}

static void add_group(GPtrArray *patterns, const char *prefix, const struct group *group, const char *name)
{
    for (const struct key_spec *field = group->fields; field->key; field++)
        add_pattern(patterns, prefix, field->key,
                    (struct pattern){.group = group, .field = field, .name = name});
}

GPtrArray *patterns_new(void)
{
    GPtrArray *patterns = g_ptr_array_new_with_free_func(pattern_free);
    for (const struct group *group = groups; group < groups + GROUP_COUNT; group++)
        add_group(patterns, group->prefix, group, NULL);
    for (const struct alias *alias = aliases; alias->key; alias++) {
        const struct group *group = &groups[alias->group];
        if (alias->field)
            add_pattern(patterns, "", alias->key,
                        (struct pattern){
                            .group = group, .field = group_field(group, alias->field), .name = alias->name});
        else
            add_group(patterns, alias->key, group, alias->name);
    }
    for (const struct ignored_key *ignored = ignored_keys; ignored->key; ignored++)
        add_pattern(patterns, "", ignored->key, (struct pattern){.warning = ignored->warning});
    return patterns;
}

struct written_key written_key_new(const char *key, bool variable)
{
    g_autofree char *dotted = variable ? g_strdelimit(g_ascii_strdown(key, -1), "_", '.') : g_strdup(key);
    GStrv elements = key_split(dotted);
    for (char **element = elements; variable && *element; element++)
        if (!(*element)[strspn(*element, "0123456789")]) {
            g_autofree char *digits = *element;
            *element = g_strconcat("[", digits, "]", NULL);
        }
    return (struct written_key){elements, relax_all(elements), g_strv_length(elements), variable};
}

void written_key_clear(struct written_key *key)
{
    g_strfreev(key->elements);
    g_strfreev(key->relaxed);
}

/* How many elements from `at` on spell `word`. */
static unsigned take_word(const struct written_key *key, unsigned at, const char *word)
{
    if (!key->variable)
        return at < key->count && g_str_equal(key->relaxed[at], word);
    for (unsigned i = at; i < key->count && g_str_has_prefix(word, key->relaxed[i]); i++) {
        word += strlen(key->relaxed[i]);
        if (!*word)
            return i + 1 - at;
    }
    return 0;
}

static char *join_name(const struct written_key *key, unsigned at, unsigned length)
{
    GString *name = g_string_new(NULL);
    for (unsigned i = at; i < at + length; i++) {
        const char *element = key->elements[i];
        int brackets = key->variable && key_is_index(element);
        g_string_append_printf(name, "%s%.*s", i > at ? "-" : "", (int)strlen(element) - 2 * brackets,
                               element + brackets);
    }
    return g_string_free(name, false);
}

/* `*name_at` is set to where the name starts, and stays as it is if the key does not get that far. */
static struct match follow(const struct pattern *pattern, const struct written_key *key, unsigned name_length,
                           unsigned *name_at)
{
    struct match match = {.pattern = pattern, .canonical = true};
    for (; pattern->words[match.words]; match.words++) {
        const char *word = pattern->words[match.words];
        unsigned taken =
            *word == '*' ? name_length : take_word(key, match.rest, pattern->relaxed[match.words]);
        if (!taken || match.rest + taken > key->count)
            break;
        if (*word == '*')
            *name_at = match.rest;
        else
            match.canonical &= key->variable ? taken == 1 : g_str_equal(key->elements[match.rest], word);
        match.rest += taken;
    }
    return match;
}

bool match_is_complete(const struct match *match, const struct written_key *key)
{
    const struct key_spec *field = match->pattern->field;
    if (match->pattern->words[match->words])
        return false;
    if (field && field->kind == KIND_MAP)
        return match->rest < key->count;
    return !field || match->rest == key->count || key_is_index(key->elements[match->rest]);
}

struct match match_key(const GPtrArray *patterns, const struct written_key *key,
                       bool (*is_known)(const struct group *group, const char *name, void *context),
                       void *context)
{
    enum { COMPLETE = 1000, KNOWN = 2000 };
    struct match best = {0};
    unsigned best_rank = 0;
    for (unsigned i = 0; i < patterns->len; i++) {
        const struct pattern *pattern = patterns->pdata[i];
        for (unsigned length = 1; length == 1 || (key->variable && length < key->count); length++) {
            unsigned name_at = 0;
            struct match match = follow(pattern, key, length, &name_at);
            /* Of complete matches, the one with the shortest name: `x` has `settings.timeout`. */
            bool complete = match_is_complete(&match, key);
            unsigned rank = complete ? COMPLETE - length : match.words + 1;
            if (name_at && (complete || rank > best_rank))
                match.name = join_name(key, name_at, length);
            if (complete && match.name && is_known(pattern->group, match.name, context))
                rank = KNOWN + length;
            if (rank > best_rank) {
                g_free(best.name);
                best = match;
                best_rank = rank;
            } else {
                g_free(match.name);
            }
            if (!name_at)
                break;
        }
    }
    return best;
}

/* The pattern with the key's own name in it and, for a map, the key's own last elements. */
static GStrv spell_out(const struct pattern *pattern, const struct written_key *key)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    unsigned i = 0;
    for (; pattern->words[i]; i++)
        g_strv_builder_add(words, *pattern->words[i] != '*' ? pattern->words[i]
                                  : i + 1 < key->count      ? key->elements[i]
                                                            : "<name>");
    for (; (pattern->field->kind == KIND_LIST || pattern->field->kind == KIND_MAP) && i < key->count; i++)
        g_strv_builder_add(words, key->elements[i]);
    return g_strv_builder_end(words);
}

static unsigned shared_words(char *const *words, const struct written_key *key)
{
    unsigned count = 0;
    for (; words[count] && count < key->count; count++) {
        g_autofree char *relaxed = word_relax(words[count]);
        if (!g_str_equal(relaxed, key->relaxed[count]))
            break;
    }
    return count;
}

/* How far apart two texts are, or SIZE_MAX if one is no likely typo of the other. */
static size_t typo_distance(const char *typed, const char *known)
{
    g_autofree char *a = word_relax(typed);
    g_autofree char *b = word_relax(known);
    /* ThreadPoolTaskExecutor's own names: maxPoolSize, keepAliveSeconds. */
    g_autoptr(GString) plain = g_string_new(a);
    if (g_string_replace(plain, "poolsize", "size", 1) + g_string_replace(plain, "seconds", "", 1) &&
        g_str_equal(plain->str, b))
        return 1;
    struct suggestion suggestion = {.typed = a};
    suggestion_offer(&suggestion, b);
    return suggestion.best ? suggestion.distance : SIZE_MAX;
}

/* Lower is likelier. A key is misspelt from some word on, or its last word is right but in the wrong place.
 */
static size_t suggestion_cost(const struct pattern *pattern, char *const *words,
                              const struct written_key *key)
{
    unsigned count = g_strv_length((GStrv)words);
    unsigned shared = shared_words(words, key);
    g_autofree char *typed = key_join(key->elements + shared, G_MAXUINT);
    g_autofree char *known = key_join(words + shared, G_MAXUINT);
    size_t misspelt = typo_distance(typed, known);
    /* The last word of a map's key was copied from the user's, so its agreement says nothing. */
    size_t misplaced = count > g_strv_length(pattern->words)
                           ? SIZE_MAX
                           : typo_distance(key->elements[key->count - 1], words[count - 1]);
    if (!shared || (misspelt == SIZE_MAX && misplaced == SIZE_MAX))
        return SIZE_MAX;
    return (misplaced == SIZE_MAX ? misspelt : MIN(misspelt, misplaced + 3)) +
           (size_t)3 * (key->count - shared);
}

char *suggest_key(const GPtrArray *patterns, const struct written_key *key)
{
    char *best = NULL;
    size_t lowest = SIZE_MAX;
    for (unsigned i = 0; i < patterns->len; i++) {
        const struct pattern *pattern = patterns->pdata[i];
        g_auto(GStrv) words = pattern->field ? spell_out(pattern, key) : NULL;
        size_t cost = words ? suggestion_cost(pattern, words, key) : SIZE_MAX;
        if (cost < lowest) {
            g_free(best);
            best = key_join(words, G_MAXUINT);
            lowest = cost;
        }
    }
    return best;
}
