/*
 * What the configuration gives to plugins: the settings of the shipped handlers, and a plugin's environment.
 * The table is here and not in the plugins, because `taskd check` runs no plugin code. Any value may be a
 * secret, so no message quotes one.
 */
#include <sys/stat.h>

#include "base/suggest.h"
#include "config/draft.h"
#include "config/source.h"

#define TOKEN_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "!#$%&'*+-.^_`|~"

enum shape { ONE_VALUE, LIST, MAP };

struct handler_setting {
    const char *handler;
    const char *name;
    enum shape shape;
    const char *required_example;          /* if it must be there */
    const char *const *words;              /* if it must be one of them */
    bool (*accepts)(const char *);         /* a value; for a map, a name below it */
    const char *expected;                  /* ends "this must be ..." */
    const char *const *known_elsewhere_as; /* other programs' names for it, relaxed */
};

static bool is_variable_name(const char *name)
{
    return *name && !strchr(name, '=');
}

static bool is_token(const char *text)
{
    return *text && !text[strspn(text, TOKEN_CHARACTERS)];
}

static bool is_web_address(const char *url)
{
    const char *scheme = g_uri_peek_scheme(url);
    return scheme && (g_str_equal(scheme, "http") || g_str_equal(scheme, "https")) &&
           g_str_has_prefix(url + strlen(scheme), "://");
}

static bool is_failing_status(const char *text)
{
    return !*text || g_ascii_string_to_unsigned(text, 10, 1, 255, NULL, NULL);
}

static bool is_signing_secret(const char *secret)
{
    return g_regex_match_simple("^(whsec_)?+\\s*[A-Za-z0-9+/]{2}[A-Za-z0-9+/\\s]*=*\\s*$", secret, 0, 0);
}

#define ANY_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct handler_setting handler_settings[] = {
    {"exec", "command", LIST, .required_example = "[program, argument]",
     .known_elsewhere_as = ANY_OF("cmd", "args", "arguments", "script", "shell")},
    {"exec", "payload-as", ONE_VALUE, .words = ANY_OF("stdin", "argument"), .expected = "stdin or argument"},
    {"exec", "env", MAP, .accepts = is_variable_name, .expected = "a variable's name, which has no '='",
     .known_elsewhere_as = ANY_OF("environment")},
    {"exec", "directory", ONE_VALUE,
     .known_elsewhere_as = ANY_OF("cwd", "chdir", "workdir", "workingdir", "workingdirectory")},
    {"exec", "stdout", ONE_VALUE, .words = ANY_OF("result", "log"), .expected = "result or log"},
    {"exec", "give-up-on", LIST, .accepts = is_failing_status,
     .expected = "an exit status from 1 to 255; write several as a list, such as [2, 64]"},
    {"http", "url", ONE_VALUE, .required_example = "\"https://...\"", .accepts = is_web_address,
     .expected = "an address that begins with http:// or https://",
     .known_elsewhere_as = ANY_OF("address", "endpoint")},
    {"http", "method", ONE_VALUE, .accepts = is_token, .expected = "one word, such as POST, PUT or GET"},
    {"http", "headers", MAP, .accepts = is_token, .expected = "a header's name, with no space or colon"},
    {"http", "ca-file", ONE_VALUE, .known_elsewhere_as = ANY_OF("cacert", "cabundle")},
    {"http", "proxy", .shape = ONE_VALUE},
    {"http", "signing-secret", LIST, .accepts = is_signing_secret,
     .expected = "whsec_ followed by base64; make one with echo whsec_$(openssl rand -base64 32)",
     .known_elsewhere_as = ANY_OF("secret")},
    {"http", "pass-context", ONE_VALUE, .words = ANY_OF("true", "false"), .expected = "true or false"},
};

#define EACH_SETTING(setting, of_handler)                                            \
    for (const struct handler_setting *setting = handler_settings;                   \
         (setting) < handler_settings + G_N_ELEMENTS(handler_settings); (setting)++) \
        if (g_str_equal((setting)->handler, of_handler))

/* The build gives the shipped plugins this symbol, so a copy of one in a plugin folder is still known. */
static bool is_shipped_file(const char *path, const struct stat *status)
{
    static const char mark[] = "taskd_shipped_plugin";
    enum { SHIPPED_MAX_BYTES = 4 << 20 };
    g_autofree char *bytes = NULL;
    size_t size;
    return S_ISREG(status->st_mode) && status->st_size <= SHIPPED_MAX_BYTES &&
           g_file_get_contents(path, &bytes, &size, NULL) && memmem(bytes, size, mark, sizeof mark);
}

/* A user's own exec.so takes the place of the shipped one, and has settings of its own. */
static bool is_replaced(const struct settings *settings, const char *plugin)
{
    for (char **folder = settings->plugin_dirs; folder && *folder; folder++) {
        g_autofree char *path = g_strdup_printf("%s/%s.so", *folder, plugin);
        struct stat status;
        if (stat(path, &status) == 0)
            return !is_shipped_file(path, &status);
    }
    return false;
}

static const struct handler_setting *find_setting(const char *handler, const char *name)
{
    g_autofree char *relaxed = word_relax(name);
    EACH_SETTING(setting, handler)
    {
        g_autofree char *known = word_relax(setting->name);
        if (g_str_equal(known, relaxed))
            return setting;
    }
    return NULL;
}

static bool is_type_key(const char *name)
{
    for (const struct key_spec *field = groups[GROUP_TYPES].fields; field->key; field++)
        if (g_str_equal(field->key, name))
            return true;
    return false;
}

static void refuse_unknown(const struct draft *draft, const struct config_property *property,
                           const char *handler, const char *name, const char *whole_name)
{
    g_autofree char *relaxed = word_relax(name);
    g_autoptr(GString) known = g_string_new(NULL);
    struct suggestion suggestion = {.typed = name};
    const char *synonym = NULL;
    EACH_SETTING(setting, handler)
    {
        suggestion_offer(&suggestion, setting->name);
        if (setting->known_elsewhere_as && g_strv_contains(setting->known_elsewhere_as, relaxed))
            synonym = setting->name;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", setting->name);
    }
    g_autofree char *advice = NULL;
    if (is_type_key(whole_name))
        advice = g_strdup("it is a key of the type, so move it out of settings");
    else if (synonym || suggestion.best)
        advice = g_strdup_printf("did you mean %s?", synonym ?: suggestion.best);
    else if (g_str_equal(handler, "exec") && g_str_equal(relaxed, "user"))
        advice = g_strdup("commands run as taskd's user, so begin the command with [sudo, -u, NAME]");
    else
        advice = g_strdup_printf("it has %s", known->str);
    draft_refuse(draft, property, "unknown setting of %s; %s", handler, advice);
}

static bool is_acceptable(const struct handler_setting *setting, const char *text)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);
    return setting->words ? g_strv_contains(setting->words, lower)
                          : !setting->accepts || setting->accepts(text);
}

/* NULL if the value is good. `rest` is what follows the setting's name in the key: "", "[0]" or ".NAME". */
static char *find_fault(const struct handler_setting *setting, const char *rest, const char *value)
{
    bool is_item = *rest == '[' && rest[1 + strspn(rest + 1, G_CSET_DIGITS)] == ']' && !strchr(rest, ']')[1];
    bool is_member = *rest == '.' && !strchr(rest, '[');
    if (setting->shape == MAP && !*rest && !*value)
        return NULL; /* a heading with nothing below it */
    if (setting->shape == MAP && !is_member)
        return g_strdup_printf("%s takes names with one value each; write NAME: value below it",
                               setting->name);
    if (setting->shape != MAP && *rest && !(setting->shape == LIST && is_item))
        return g_strdup_printf("%s takes %s; put text that starts with [ or { or has \": \" in quotes",
                               setting->name, setting->shape == LIST ? "a plain list" : "one value");
    if (!is_acceptable(setting, setting->shape == MAP ? rest + 1 : value))
        return g_strdup_printf("this must be %s", setting->expected);
    return NULL;
}

/* Where an entry of one of `section`'s maps was written. */
static const struct config_property *property_of(const struct binding *section, const char *map,
                                                 const struct setting *entry)
{
    g_autofree char *name = g_strndup(entry->name, strcspn(entry->name, "["));
    const struct binding *binding = binding_find(binding_find(section, map), name);
    for (unsigned i = 0; binding && i < binding->items->len; i++) {
        const struct item *item = &g_array_index(binding->items, struct item, i);
        if (g_str_equal(item->suffix, entry->name + strlen(name)))
            return item->property;
    }
    return section->named_at;
}

static void check_type(const struct draft *draft, const struct binding *section)
{
    const struct type_settings *type = section->target;
    bool given[G_N_ELEMENTS(handler_settings)] = {0};
    unsigned errors_before = draft->reading->config->errors->len;
    for (unsigned i = 0; i < type->settings->len; i++) {
        const struct setting *entry = &g_array_index(type->settings, struct setting, i);
        const struct config_property *property = property_of(section, "settings", entry);
        g_autofree char *name = g_strndup(entry->name, strcspn(entry->name, ".["));
        const char *rest = entry->name + strlen(name);
        const struct handler_setting *setting = find_setting(type->handler, name);
        if (!setting) {
            refuse_unknown(draft, property, type->handler, name, entry->name);
            continue;
        }
        /* A bad value spoils only its own type, so it does not keep the others from running. */
        g_autofree char *fault = find_fault(setting, rest, entry->value);
        if (fault && setting->accepts == is_signing_secret)
            draft_refuse(draft, property, "%s", fault);
        else if (fault)
            report_warning(draft->reading, property->origin, property->key, "%s", fault);
        given[setting - handler_settings] |= fault || (*entry->value && (!*rest || g_str_equal(rest, "[0]")));
    }
    if (section->broken || draft->reading->config->errors->len > errors_before)
        return; /* what is missing may be what was misspelt */
    const struct config_property *handler = setter(section, "handler", NULL);
    EACH_SETTING(setting, type->handler)
    {
        if (setting->required_example && !given[setting - handler_settings])
            report_warning(draft->reading, handler->origin, handler->key,
                           "%s needs settings.%s; add settings: {%s: %s}", type->handler, setting->name,
                           setting->name, setting->required_example);
    }
}

static void check_memory_limit(const struct draft *draft, const struct binding *section)
{
    const struct type_settings *type = section->target;
    const struct binding *plugin = binding_find(draft->root->children->pdata[GROUP_PLUGINS], "http");
    bool shares = !plugin || ((const struct plugin_settings *)plugin->target)->isolation != ISOLATION_WORKER;
    if (type->max_memory_bytes && !type->inherits_max_memory && g_str_equal(type->handler, "http") && shares)
        draft_refuse(draft, setter(section, "max-memory", NULL),
                     "the tasks of http share one host, so none has memory of its own to limit; remove this");
}

static void check_types(const struct draft *draft, const char *handler)
{
    const GPtrArray *names = draft_names(draft, GROUP_TYPES);
    bool looked = false;
    for (unsigned i = 0; i < names->len; i++) {
        const struct binding *section = names->pdata[i];
        if (!g_str_equal(((const struct type_settings *)section->target)->handler, handler))
            continue;
        if (!looked && is_replaced(draft->settings, handler))
            return;
        looked = true;
        check_type(draft, section);
        check_memory_limit(draft, section);
    }
}

static void check_environment(const struct draft *draft, const struct binding *section)
{
    const struct plugin_settings *plugin = section->target;
    for (unsigned i = 0; i < plugin->env->len; i++) {
        const struct setting *variable = &g_array_index(plugin->env, struct setting, i);
        const struct config_property *property = property_of(section, "env", variable);
        if (plugin->isolation == ISOLATION_NONE)
            draft_refuse(draft, property,
                         "under isolation none the plugin has taskd's own environment; set the variable for "
                         "taskd, or choose another isolation");
        else if (!is_variable_name(variable->name) || strchr(variable->name, '['))
            draft_refuse(draft, property, "env takes names with one value each; write NAME: value below it");
    }
}

static void check_command(const struct draft *draft, const struct binding *section)
{
    const struct plugin_settings *plugin = section->target;
    if (!plugin->command || section->broken)
        return;
    if (!plugin->command[0] || !*plugin->command[0])
        draft_refuse(draft, setter(section, "command", NULL),
                     "this names no program; write [program, argument]");
    else if (plugin->isolation == ISOLATION_NONE)
        draft_refuse(draft, setter(section, "isolation", NULL),
                     "a program cannot run inside taskd; choose worker or plugin");
}

void draft_check_handlers(const struct draft *draft)
{
    check_types(draft, "exec");
    check_types(draft, "http");
    const GPtrArray *plugins = draft_names(draft, GROUP_PLUGINS);
    for (unsigned i = 0; i < plugins->len; i++) {
        check_environment(draft, plugins->pdata[i]);
        check_command(draft, plugins->pdata[i]);
    }
}
