#include "config/draft.h"

#include "config/value.h"

#include <stdlib.h>
#include <string.h>

bool is_set(const struct binding *section, const char *key)
{
    const struct binding *binding = binding_find(section, key);
    return binding && binding->set;
}

const struct config_property *setter(const struct binding *section, ...)
{
    va_list keys;
    va_start(keys, section);
    const char *key;
    do
        key = va_arg(keys, const char *);
    while (key && !is_set(section, key));
    va_end(keys);
    static const struct config_property nowhere;
    return key ? first_property(binding_find(section, key)) : section->named_at ?: &nowhere;
}

void draft_refuse_value(const struct draft *draft, const struct config_property *property,
                        const GError *error)
{
    const char *value = property->value;
    bool decorated = strstr(value, " #") || *value == '"' || *value == '\'';
    draft_refuse(draft, property, "%s%s", error->message,
                 decorated ? ". In a .properties file, quotes and a # after the value are part of it" : "");
}

static void note_written(const struct draft *draft, const char *key, const char *value)
{
    g_hash_table_insert(draft->reading->config->written, g_strdup(key), g_strdup(value));
}

static char *resolve_item(const struct draft *draft, const struct key_spec *field, const struct item *item,
                          bool in_command)
{
    if (item->literal)
        return g_strdup(item->property->value);
    bool secret = field->secret || field->kind == KIND_URL;
    char *text = resolve_property(draft->reading, item->property,
                                  in_command ? RESOLVE_COMMAND
                                  : secret   ? RESOLVE_SECRET
                                             : RESOLVE_PLAIN);
    if (text && !field->needs_restart)
        note_written(draft, item->property->key, text);
    return text;
}

static long index_of(const struct item *item)
{
    return *item->suffix ? strtol(item->suffix + 1, NULL, 10) : 0;
}

static int by_index(const void *a, const void *b)
{
    return (index_of(a) > index_of(b)) - (index_of(a) < index_of(b));
}

static bool sort_items(const struct draft *draft, GArray *items)
{
    g_array_sort(items, by_index);
    long previous = -1;
    for (unsigned i = 0; i < items->len; i++) {
        const struct item *item = &g_array_index(items, struct item, i);
        if (index_of(item) > previous + 1) {
            draft_refuse(draft, item->property,
                         "the list has no item %ld; number its items from 0, without gaps", previous + 1);
            return false;
        }
        previous = index_of(item);
    }
    return true;
}

static bool fill_list(const struct draft *draft, const struct key_spec *field, struct binding *binding,
                      void *member)
{
    GPtrArray *list = g_ptr_array_new();
    bool valid = sort_items(draft, binding->items);
    for (unsigned i = 0; i < binding->items->len && list->len <= NAMES_MAX; i++) {
        const struct item *item = &g_array_index(binding->items, struct item, i);
        g_autofree char *text = resolve_item(draft, field, item, field->arguments);
        if (text && field->arguments && (*item->suffix || *text))
            g_ptr_array_add(list, g_strdup(text));
        else if (text)
            split_list(text, list);
        if (list->len > NAMES_MAX)
            draft_refuse(draft, item->property, "there are too many items here; keep to %d", NAMES_MAX);
        valid &= text && list->len <= NAMES_MAX;
    }
    value_set_list(draft->settings, list, member);
    binding->set = true;
    return valid;
}

static bool add_to_map(const struct draft *draft, const struct key_spec *field, const char *name,
                       const struct item *item, GArray *map)
{
    bool in_command = field->secret && !field->variables && g_ascii_strcasecmp(name, "command") == 0;
    if (in_command && *item->suffix && item->property->empty_collection) {
        draft_refuse(draft, item->property,
                     "YAML reads {} and [] as empty collections; put the word in quotes");
        return false;
    }
    g_autofree char *text = resolve_item(draft, field, item, in_command);
    if (!text || item->property->empty_collection || (field->words && !*text))
        return text;
    g_autoptr(GError) error = NULL;
    g_autofree char *word = field->words ? value_choose_word(field, text, NULL, &error) : NULL;
    if (error) {
        draft_refuse(draft, item->property, "%s", error->message);
        return false;
    }
    struct setting setting = {settings_own(draft->settings, g_strconcat(name, item->suffix, NULL), g_free),
                              settings_copy_text(draft->settings, word ? word : text)};
    g_array_append_val(map, setting);
    return true;
}

static bool fill_map(const struct draft *draft, const struct key_spec *field, struct binding *binding,
                     GArray *map)
{
    bool valid = true;
    for (unsigned i = 0; i < binding->children->len; i++) {
        struct binding *entry = binding->children->pdata[i];
        valid &= sort_items(draft, entry->items);
        for (unsigned k = 0; k < entry->items->len; k++)
            valid &= add_to_map(draft, field, entry->name, &g_array_index(entry->items, struct item, k), map);
    }
    return valid;
}

/* As in Spring, an empty value keeps the default, except for a number or a boolean that has one. */
static bool keeps_default(const struct key_spec *field, const char *text)
{
    bool needs_value = field->kind == KIND_BOOLEAN || (field->kind == KIND_INTEGER && field->fallback);
    return !text[strspn(text, " \t")] && !needs_value && field->kind != KIND_VERBATIM;
}

static bool fill_scalar(const struct draft *draft, const struct key_spec *field, struct binding *binding,
                        void *member)
{
    const struct item *item = &g_array_index(binding->items, struct item, 0);
    g_autofree char *text = resolve_item(draft, field, item, false);
    if (!text || keeps_default(field, text))
        return text;
    g_autoptr(GError) error = NULL;
    binding->set = value_parse(draft->settings, field, text,
                               item->spring_key ? BARE_MILLISECONDS : BARE_ONLY_ZERO, member, &error);
    if (error)
        draft_refuse_value(draft, item->property, error);
    return binding->set;
}

static void fill_defaults(struct settings *settings, const struct group *group, void *target)
{
    for (const struct key_spec *field = group->fields; field->key; field++) {
        void *member = (char *)target + field->offset;
        if (field->kind == KIND_MAP)
            *(GArray **)member = settings_own(settings, g_array_new(false, false, sizeof(struct setting)),
                                              (GDestroyNotify)g_array_unref);
        else if (field->fallback)
            INVARIANT(value_parse(settings, field, field->fallback, BARE_ONLY_ZERO, member, NULL));
    }
}

static void fill_section(const struct draft *draft, const struct group *group, struct binding *section)
{
    fill_defaults(draft->settings, group, section->target);
    if (section->named_at && !*section->named_at->value)
        note_written(draft, section->named_at->key, "");
    for (unsigned i = 0; i < section->children->len; i++) {
        struct binding *binding = section->children->pdata[i];
        const struct key_spec *field = group_field(group, binding->name);
        void *member = (char *)section->target + field->offset;
        if (field->kind == KIND_MAP)
            section->broken |= !fill_map(draft, field, binding, *(GArray **)member);
        else if (binding->items->len)
            section->broken |=
                !(field->kind == KIND_LIST ? fill_list : fill_scalar)(draft, field, binding, member);
        if (binding->set)
            binding->origin = first_property(binding)->origin;
    }
}

void draft_fill(struct draft *draft)
{
    struct settings *settings = draft->settings;
    fill_defaults(settings, &groups[GROUP_PLUGINS], &settings->default_plugin);
    for (enum group_id id = 0; id < GROUP_COUNT; id++) {
        const struct group *group = &groups[id];
        GPtrArray *list = NULL;
        if (group->size) {
            list = settings_own(settings, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref);
            G_STRUCT_MEMBER(GPtrArray *, settings, (long)group->offset) = list;
        }
        const GPtrArray *names = draft_names(draft, id);
        for (unsigned i = 0; i < names->len; i++) {
            struct binding *section = names->pdata[i];
            section->target = list ? settings_own(settings, g_malloc0(group->size), g_free)
                                   : (char *)settings + group->offset;
            if (list) {
                *(const char **)section->target = g_intern_string(section->name);
                g_ptr_array_add(list, section->target);
            }
            fill_section(draft, group, section);
        }
    }
}

static void add_value(const struct draft *draft, char *key, const struct key_spec *field, const void *member,
                      const char *origin)
{
    struct config_value value = {key, origin ?: "default", field, member};
    g_array_append_val(draft->reading->config->values, value);
}

static void list_map(const struct draft *draft, const struct key_spec *field, const struct binding *binding,
                     const char *prefix, const GArray *map)
{
    static const struct key_spec plain = {.kind = KIND_TEXT}, secret = {.kind = KIND_TEXT, .secret = true};
    for (unsigned i = 0; i < map->len; i++) {
        const struct setting *setting = &g_array_index(map, struct setting, i);
        g_autofree char *name = g_strndup(setting->name, strcspn(setting->name, "["));
        const struct binding *entry = binding_find_similar(binding, name);
        add_value(draft, g_strconcat(prefix, ".", setting->name, NULL), field->secret ? &secret : &plain,
                  &setting->value, entry ? first_property(entry)->origin : NULL);
    }
}

static void list_section(const struct draft *draft, const struct group *group, const struct binding *section)
{
    for (const struct key_spec *field = group->fields; field->key; field++) {
        const struct binding *binding = binding_find(section, field->key);
        if (group == &groups[GROUP_TYPE_DEFAULTS] && !is_set(section, field->key))
            continue;
        const void *member = (const char *)section->target + field->offset;
        g_autofree char *key = group_key(group, section->name, field->key);
        bool optional = !field->fallback && !(field->kind == KIND_WORD && field->computed);
        if (field->kind == KIND_MAP)
            list_map(draft, field, binding, key, *(GArray *const *)member);
        else if (!optional || !value_is_blank(field, member))
            add_value(draft, g_steal_pointer(&key), field, member, binding ? binding->origin : NULL);
    }
}

void draft_list_values(const struct draft *draft)
{
    for (enum group_id id = 0; id < GROUP_COUNT; id++) {
        const GPtrArray *names = draft_names(draft, id);
        for (unsigned i = 0; i < names->len; i++) {
            const struct binding *section = names->pdata[i];
            if (section->target)
                list_section(draft, &groups[id], section);
        }
    }
}
