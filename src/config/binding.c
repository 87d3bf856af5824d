#include "config/binding.h"

#include <string.h>

#include "base/suggest.h"
#include "config/schema.h"
#include "config/source.h"
#include "config/value.h"

/* Which setting a key names, in any spelling, and which it may have meant. */

/* A key of the schema: a field under one of its names, or an ignored key. */
struct pattern {
    GStrv words; /* "*" stands for a name */
    GStrv relaxed;
    const struct group *group;
    const struct key_spec *field; /* NULL if ignored */
    const char *name;             /* the one that an alias implies */
    const char *warning;
};

/* A key as someone wrote it. A variable is split at each underscore, so a word may span several elements. */
struct written_key {
    GStrv elements;
    GStrv relaxed;
    unsigned count;
    bool variable;
};

struct match {
    const struct pattern *pattern;
    unsigned words; /* how many of the pattern's agree */
    unsigned rest;  /* the first element after those */
    char *name;     /* what stood for "*" */
    bool canonical; /* the spelling that wins among several in one source */
};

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

static GPtrArray *patterns_new(void)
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

static struct written_key written_key_new(const char *key, bool variable)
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

static void written_key_clear(struct written_key *key)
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

/* Whether the match names a setting. What is left of the key is then an index, or a key of a map. */
static bool match_is_complete(const struct match *match, const struct written_key *key)
{
    const struct key_spec *field = match->pattern->field;
    if (match->pattern->words[match->words])
        return false;
    if (field && field->kind == KIND_MAP)
        return match->rest < key->count;
    return !field || match->rest == key->count || key_is_index(key->elements[match->rest]);
}

/* A variable cannot tell a dot from a dash, so neither counts. */
static char *relax_name(const char *name)
{
    g_autofree char *dashed = g_strdelimit(g_strdup(name), ".", '-');
    return word_relax(dashed);
}

/* Whether some child has the name in some spelling. `*only` is that child, or NULL if there are several. */
static bool find_similar(const struct binding *parent, const char *name, struct binding **only)
{
    g_autofree char *relaxed = relax_name(name);
    return parent->by_name &&
           g_hash_table_lookup_extended(parent->by_relaxed_name, relaxed, NULL, (void **)only);
}

/*
 * The pattern that the key names or, failing that, follows furthest. A variable does not show where a name
 * ends, so a name that is bound already is preferred. The caller frees `name`.
 */
static struct match match_key(const GPtrArray *patterns, const struct written_key *key,
                              const struct binding *root)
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
            if (complete && match.name &&
                find_similar(root->children->pdata[pattern->group - groups], match.name, NULL))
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
    if (g_str_equal(b, "secret") && g_strv_contains((const char *[]){"token", "password", "value", NULL}, a))
        return 1;
    struct suggestion suggestion = {.typed = a};
    suggestion_offer(&suggestion, b);
    return suggestion.best ? suggestion.distance : SIZE_MAX;
}

/* Lower is likelier. A key is either misspelt from some word on, or has its last word at the wrong level. */
static size_t suggestion_cost(const struct pattern *pattern, char *const *words,
                              const struct written_key *key)
{
    unsigned count = g_strv_length((GStrv)words);
    unsigned shared = shared_words(words, key);
    /* spell_out copied the words that follow a list or map from the key, so they always agree. */
    unsigned own = g_strv_length(pattern->words);
    unsigned compared = count > own && shared < own ? own - shared : G_MAXUINT;
    g_autofree char *typed = key_join(key->elements + shared, compared);
    g_autofree char *known = key_join(words + shared, compared);
    size_t misspelt = typo_distance(typed, known);
    size_t misplaced =
        count > own ? SIZE_MAX : typo_distance(key->elements[key->count - 1], words[count - 1]);
    if (!shared || (misspelt == SIZE_MAX && misplaced == SIZE_MAX))
        return SIZE_MAX;
    return (misplaced == SIZE_MAX ? misspelt : MIN(misspelt, misplaced + 3)) +
           (size_t)3 * (key->count - shared);
}

/* The key that was probably meant, or NULL. */
static char *suggest_key(const GPtrArray *patterns, const struct written_key *key)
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

/* The tree of bindings. */

struct binder {
    struct reading *reading;
    GPtrArray *patterns;
    struct binding *root;
    const struct config_source *source;
    struct config_property *property;
    struct written_key key;
    bool warned; /* one warning about this source's layout is enough */
};

static void item_clear(void *item)
{
    g_free(((struct item *)item)->suffix);
}

static struct binding *binding_new(const char *name)
{
    struct binding *binding = g_new0(struct binding, 1);
    binding->name = g_strdup(name);
    binding->items = g_array_new(false, false, sizeof(struct item));
    g_array_set_clear_func(binding->items, item_clear);
    binding->children = g_ptr_array_new_with_free_func((GDestroyNotify)binding_free);
    return binding;
}

void binding_free(struct binding *binding)
{
    g_clear_pointer(&binding->by_name, g_hash_table_unref);
    g_clear_pointer(&binding->by_relaxed_name, g_hash_table_unref);
    g_ptr_array_unref(binding->children);
    g_array_unref(binding->items);
    g_free(binding->name);
    g_free(binding);
}

struct binding *binding_find(const struct binding *parent, const char *name)
{
    return parent->by_name ? g_hash_table_lookup(parent->by_name, name) : NULL;
}

struct binding *binding_child(struct binding *parent, const char *name)
{
    struct binding *child = binding_find(parent, name);
    if (child)
        return child;
    if (!parent->by_name) {
        parent->by_name = g_hash_table_new(g_str_hash, g_str_equal);
        parent->by_relaxed_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    }
    child = binding_new(name);
    g_ptr_array_add(parent->children, child);
    g_hash_table_insert(parent->by_name, child->name, child);
    char *relaxed = relax_name(name);
    g_hash_table_insert(parent->by_relaxed_name, relaxed,
                        g_hash_table_contains(parent->by_relaxed_name, relaxed) ? NULL : child);
    return child;
}

struct binding *binding_find_similar(const struct binding *parent, const char *name)
{
    struct binding *child = binding_find(parent, name);
    if (!child)
        find_similar(parent, name, &child);
    return child;
}

static struct binding *binding_of_group(const struct binder *binder, const struct group *group)
{
    return binder->root->children->pdata[group - groups];
}

#define REFUSE(binder, ...) refuse_property((binder)->reading, (binder)->property, __VA_ARGS__)
#define WARN(binder, ...) warn_of_property((binder)->reading, (binder)->property, __VA_ARGS__)

/*
 * Names keep the spelling of the weakest source that has them, and stronger ones may use any other. Within
 * one file, two spellings are two names, as with the variables http_proxy and HTTP_PROXY.
 */
static struct binding *choose_child(struct binder *binder, struct binding *parent, const char *name)
{
    struct binding *similar = NULL;
    struct binding *child = binding_find(parent, name);
    if (!child && find_similar(parent, name, &similar)) {
        if (similar && (similar->named_in != binder->source || binder->key.variable))
            return similar;
        if (!similar && binder->source->kind != SOURCE_FILE) {
            REFUSE(binder, "\"%s\" fits several names; use an argument that spells one of them exactly",
                   name);
            return NULL;
        }
    }
    if (!child && parent->children->len >= NAMES_MAX) {
        REFUSE(binder, "there are too many names here; keep to %d", NAMES_MAX);
        return NULL;
    }
    child = binding_child(parent, name);
    child->named_in = binder->source;
    if (!child->named_at)
        child->named_at = binder->property;
    return child;
}

static struct binding *choose_section(struct binder *binder, const struct match *match)
{
    const struct group *group = match->pattern->group;
    struct binding *names = binding_of_group(binder, group);
    if (!match->name)
        return binding_child(names, match->pattern->name ?: "");
    g_autoptr(GError) error = NULL;
    if (!check_name(match->name, &error)) {
        REFUSE(binder, "%s", error->message);
        return NULL;
    }
    struct binding *similar = NULL;
    find_similar(names, match->name, &similar);
    struct binding *section = choose_child(binder, names, match->name);
    if (similar && section && section != similar)
        WARN(binder, "this %s is not the same as \"%s\"; if one is meant, spell both alike", group->noun,
             similar->name);
    return section;
}

/* A stronger source replaces all items, so a list comes whole from one. */
static void add_item(struct binder *binder, struct binding *binding, const struct match *match, unsigned from)
{
    struct item item = {key_join(binder->key.elements + from, G_MAXUINT), binder->property,
                        !g_str_equal(match->pattern->words[0], "taskd"), .literal = false};
    bool duplicate = binding->source == binder->source &&
                     (!*item.suffix || !*g_array_index(binding->items, struct item, 0).suffix);
    if (duplicate) {
        const struct config_property *earlier = first_property(binding);
        bool wins = match->canonical && !binding->canonical;
        if (!g_str_equal(earlier->value, item.property->value))
            WARN(binder, "%s sets this too, and %s wins; remove one", earlier->origin,
                 wins ? "this one" : "that one");
        if (!wins) {
            item_clear(&item);
            return;
        }
    }
    if (duplicate || binding->source != binder->source)
        g_array_set_size(binding->items, 0);
    binding->source = binder->source;
    binding->canonical = match->canonical;
    g_array_append_val(binding->items, item);
}

/* The name of a variable is kept exactly: http_proxy and HTTP_PROXY are two, also in two files. */
static struct binding *choose_variable(struct binder *binder, struct binding *map, unsigned from)
{
    const struct written_key *key = &binder->key;
    const char *name = binder->property->key;
    if (key->variable) {
        for (unsigned i = 0; i < from; i++) {
            name += strcspn(name, "_.");
            name += strspn(name, "_.");
        }
        return binding_find_similar(map, name) ?: binding_child(map, name);
    }
    g_autofree char *joined = key_join(key->elements + from, G_MAXUINT);
    if (*joined && !strchr(joined, '[') && !binder->property->empty_collection)
        return binding_child(map, joined);
    REFUSE(binder, "a variable takes one value, not a list; write NAME: value");
    return NULL;
}

static void bind_setting(struct binder *binder, const struct match *match)
{
    const struct key_spec *field = match->pattern->field;
    const struct written_key *key = &binder->key;
    struct binding *section = choose_section(binder, match);
    if (!section)
        return;
    if (field->own_only && match->pattern->group == &groups[GROUP_TYPE_DEFAULTS]) {
        REFUSE(binder, "this key cannot have a default; set it for a type, as taskd.tasks.<type>.%s",
               field->key);
        return;
    }
    struct binding *binding = binding_child(section, field->key);
    unsigned end = match->rest;
    if (field->variables) {
        binding = choose_variable(binder, binding, match->rest);
        end = key->count;
    } else if (field->kind == KIND_MAP) {
        for (end++; end < key->count && !key_is_index(key->elements[end]);)
            end++;
        g_autofree char *name = key_join(key->elements + match->rest, end - match->rest);
        binding = choose_child(binder, binding, name);
    } else if (key->count - end > (field->kind == KIND_LIST) ||
               (field->kind != KIND_LIST && binder->property->empty_collection)) {
        REFUSE(binder, "this takes %s; put text that starts with [ or { in quotes",
               field->kind == KIND_LIST ? "a plain list" : "one value, not a list");
        return;
    }
    if (binding)
        add_item(binder, binding, match, end);
}

/* Unknown variables may be the clients' (TASKD_URL) or those that Kubernetes sets for a service. */
static bool must_be_known(const struct binder *binder, const struct match *match)
{
    char *const *words = match->pattern->words;
    bool ours = g_str_equal(words[0], "taskd");
    if (binder->key.variable &&
        (strstr(binder->property->key, "_PORT") || strstr(binder->property->key, "_SERVICE_")))
        return false;
    if (ours)
        return match->words >= (binder->key.variable ? 2 : 1);
    return match->words >= 2 && g_str_equal(words[0], "spring") && g_str_equal(words[1], "task");
}

static void refuse_unknown(struct binder *binder, const struct match *match)
{
    if (binder->reading->config->errors->len > MESSAGES_MAX)
        return;
    g_autofree char *meant = suggest_key(binder->patterns, &binder->key);
    if (meant)
        REFUSE(binder, "unknown key; did you mean %s?", meant);
    else if (match->name && match->pattern->group == &groups[GROUP_TYPES])
        REFUSE(binder,
               "unknown key; a handler's own values go under settings, and a name with a dot in [brackets]");
    else
        REFUSE(binder, "unknown key; remove it, or look it up in the manual's configuration page");
}

/* The key stops where more keys were expected, such as `io:` with nothing below it. */
static void bind_heading(struct binder *binder, const struct match *match)
{
    const struct config_property *property = binder->property;
    const struct pattern *pattern = match->pattern;
    bool pool = pattern->name && g_str_equal(pattern->words[match->words - 1], "pool");
    bool nameless = *property->value && match->name && binder->reading->config->errors->len < MESSAGES_MAX;
    g_autofree char *meant = nameless ? suggest_key(binder->patterns, &binder->key) : NULL;
    if (meant && g_ascii_strcasecmp(meant, property->key) != 0)
        REFUSE(binder, "unknown key; did you mean %s?", meant);
    else if (*property->value)
        REFUSE(binder, "this takes keys, not a value; indent them below it, with a space after each colon");
    else if (pool && !property->empty_collection)
        REFUSE(binder, "there is nothing below this key; indent the pool's keys below it, or remove it");
    else if (match->name)
        choose_section(binder, match);
}

/* Other trees are left alone, but after these mistakes all of a file's settings would be ignored. */
static void warn_of_misplaced_key(struct binder *binder, const struct match *match)
{
    static const char *const wrong_roots[] = {"task",      "tasks",     "tasked", "taksd", "takd",
                                              "executors", "execution", "pool",   NULL};
    const struct written_key *key = &binder->key;
    if (binder->source->kind != SOURCE_FILE || binder->warned || !key->count)
        return;
    bool misplaced = key->count > 1 && (g_strv_contains(wrong_roots, key->relaxed[0]) ||
                                        (match->words == 1 && g_str_equal(key->relaxed[0], "spring") &&
                                         g_strv_contains(wrong_roots, key->relaxed[1])));
    const char *value = binder->property->value;
    bool lacks_space = match->rest == key->count && (strchr(value, ':') || (*value && match->words > 1));
    if (misplaced)
        WARN(
            binder,
            "taskd does not read this; its keys start with taskd. or spring.task., so check the indentation");
    else if (lacks_space)
        WARN(binder, "taskd reads only keys below this; indent them, with a space after each colon");
    binder->warned = misplaced || lacks_space;
}

/* `{secret:abc}` is one key to YAML, and what follows the colon may not be shown. */
static bool refuse_missing_space(struct binder *binder, const struct match *match)
{
    bool in_secret_map = match->pattern->field && match->pattern->field->secret;
    if (!must_be_known(binder, match) || (match_is_complete(match, &binder->key) && !in_secret_map))
        return false;
    unsigned from =
        match->rest - (match->name && match->rest == binder->key.count && strchr(match->name, '='));
    for (unsigned i = from; i < binder->key.count; i++) {
        size_t length = strcspn(binder->key.elements[i], ":=");
        if (binder->key.elements[i][length]) {
            binder->key.elements[i][length] = '\0';
            g_autofree char *shown = key_join(binder->key.elements, i + 1);
            report_error(binder->reading, binder->property->origin, shown,
                         "the value has become part of the key; write \"key: value\", with the space");
            return true;
        }
    }
    return false;
}

static void bind_property(struct binder *binder, struct match match)
{
    const struct written_key *key = &binder->key;
    if (refuse_missing_space(binder, &match))
        return;
    if (match_is_complete(&match, key)) {
        if (match.pattern->field)
            bind_setting(binder, &match);
        else if (match.pattern->warning)
            WARN(binder, "%s", match.pattern->warning);
    } else if (!must_be_known(binder, &match)) {
        warn_of_misplaced_key(binder, &match);
    } else if (match.rest == key->count && !key->variable) {
        bind_heading(binder, &match);
    } else {
        refuse_unknown(binder, &match);
    }
}

struct binding *bind_properties(struct reading *reading)
{
    g_autoptr(GPtrArray) patterns = patterns_new();
    struct binder binder = {.reading = reading, .patterns = patterns, .root = binding_new("")};
    for (const struct group *group = groups; group < groups + GROUP_COUNT; group++) {
        struct binding *names = binding_child(binder.root, group->noun);
        if (!group->size)
            binding_child(names, "");
    }
    binding_child(binding_of_group(&binder, &groups[GROUP_EXECUTORS]), DEFAULT_EXECUTOR);
    binding_child(binding_of_group(&binder, &groups[GROUP_EXECUTORS]), SCHEDULER_EXECUTOR);

    const GPtrArray *sources = reading->config->sources;
    for (unsigned i = sources->len; i-- > 0 && !reading->exhausted;) {
        binder.source = sources->pdata[i];
        binder.warned = false;
        for (unsigned k = 0; k < binder.source->properties->len; k++) {
            binder.property = binder.source->properties->pdata[k];
            binder.key = written_key_new(binder.property->key, binder.source->kind == SOURCE_ENVIRONMENT);
            struct match match = match_key(patterns, &binder.key, binder.root);
            bind_property(&binder, match);
            g_free(match.name);
            written_key_clear(&binder.key);
        }
    }
    return binder.root;
}
