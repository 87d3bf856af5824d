/*
 * The keys that handlers declare in their code. Each is bound as if it were written under the types that use
 * the handler, wherever the configuration is silent, and so wins over task-defaults.
 */
#include "base/suggest.h"
#include "config/draft.h"

#define SETTINGS_PREFIX "settings."

static const char *const triggers[] = {"cron", "fixed-rate", "fixed-delay", NULL};
static const char *const schedule_details[] = {"zone", "initial-delay", "payload", "missed", NULL};

static bool is_configured(const struct binding *binding)
{
    return binding && binding->source && binding->source->kind != SOURCE_CODE;
}

static const struct key_spec *find_field(const struct draft *draft, const struct config_property *property)
{
    struct suggestion suggestion = {.typed = property->key};
    for (const struct key_spec *field = groups[GROUP_TYPES].fields; field->key; field++) {
        if (g_str_equal(field->key, "handler"))
            continue;
        if (field->kind == KIND_MAP ? g_str_has_prefix(property->key, SETTINGS_PREFIX) &&
                                          !strchr("[", property->key[strlen(SETTINGS_PREFIX)])
                                    : g_str_equal(field->key, property->key))
            return field;
        if (field->kind != KIND_MAP)
            suggestion_offer(&suggestion, field->key);
    }
    if (suggestion.best)
        draft_refuse(draft, property, "unknown key; did you mean %s?", suggestion.best);
    else
        draft_refuse(draft, property,
                     "unknown key; a handler may declare the keys of a type, other than handler");
    return NULL;
}

/* A schedule is only for the type of the handler's own name, and gives way to any that is configured. */
static bool applies(const struct binding *section, const char *key, bool is_own_type)
{
    if (!g_strv_contains(triggers, key))
        return is_own_type || !g_strv_contains(schedule_details, key);
    for (const char *const *trigger = triggers; *trigger; trigger++)
        if (is_configured(binding_find(section, *trigger)))
            return false;
    return is_own_type;
}

static void bind_key(struct binding *section, const struct key_spec *field, struct config_property *property,
                     const struct config_source *source)
{
    struct binding *binding = binding_child(section, field->key);
    const char *suffix = "";
    if (field->kind == KIND_MAP) {
        const char *entry = property->key + strlen(SETTINGS_PREFIX);
        g_autofree char *name = g_strndup(entry, strcspn(entry, "["));
        suffix = entry + strlen(name);
        if (is_configured(binding_find_similar(binding, name)))
            return;
        binding = binding_child(binding, name);
    }
    if (is_configured(binding))
        return;
    binding->source = source;
    g_array_append_val(binding->items, ((struct item){g_strdup(suffix), property, .literal = true}));
}

static void bind_to_type(const struct draft *draft, const char *name, bool is_own_type,
                         const struct declaration *declaration, const struct config_source *source,
                         const char *origin)
{
    struct binding *section = binding_child(draft->root->children->pdata[GROUP_TYPES], name);
    for (unsigned i = 0; i < declaration->keys->len; i++) {
        const struct setting *key = &g_array_index(declaration->keys, struct setting, i);
        struct config_property *property = g_new(struct config_property, 1);
        *property = (struct config_property){g_strdup(key->name), g_strdup(key->value), g_strdup(origin),
                                             .shown = false};
        g_ptr_array_add(source->properties, property);
        const struct key_spec *field = find_field(draft, property);
        if (field && applies(section, field->key, is_own_type))
            bind_key(section, field, property, source);
    }
}

void draft_bind_declarations(const struct draft *draft, const struct settings *configured,
                             const GPtrArray *declarations)
{
    const struct config_source *source = source_new(draft->reading, SOURCE_CODE, "handlers");
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < declarations->len; i++) {
        const struct declaration *declaration = declarations->pdata[i];
        const char *handler = declaration->handler;
        if ((declaration->needs_command && !settings_plugin(configured, declaration->plugin)->command) ||
            !g_hash_table_add(seen, (char *)handler))
            continue;
        g_autofree char *origin = g_strdup_printf("the handler %s of %s", handler, declaration->plugin);
        if (settings_type(configured, handler) == &configured->default_type)
            bind_to_type(draft, handler, true, declaration, source, origin);
        for (unsigned k = 0; k < configured->types->len; k++) {
            const struct type_settings *type = configured->types->pdata[k];
            if (type->handler == handler)
                bind_to_type(draft, type->name, type->name == handler, declaration, source, origin);
        }
    }
}
