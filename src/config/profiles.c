/* Which profiles are active, and which documents they switch on. */
#include "config/source.h"

#define ON_PROFILE "spring.config.activate.on-profile"
#define ON_PLATFORM "spring.config.activate.on-cloud-platform"

static bool is_profile_name(const char *name)
{
    return g_regex_match_simple("^[\\pL\\pN]([\\pL\\pN_.+@-]{0,100}[\\pL\\pN])?$", name, 0, 0);
}

/* Adds each name, followed by the members of its group. Takes `names`, which may be NULL. */
static void add_profiles(struct reading *reading, GPtrArray *profiles, GPtrArray *names,
                         const struct config_property *const *origin)
{
    g_autoptr(GPtrArray) taken = names;
    for (unsigned i = 0; taken && i < taken->len; i++) {
        const char *name = taken->pdata[i];
        if (texts_contain(profiles, name))
            continue;
        if (profiles->len == NESTING_MAX) {
            refuse_property(reading, *origin, "too many profiles; keep to %d", NESTING_MAX);
            return;
        }
        if (!is_profile_name(name)) {
            refuse_property(reading, *origin,
                            "\"%s\" is not a profile's name; start and end it with a letter or a digit",
                            name);
            continue;
        }
        g_ptr_array_add(profiles, g_strdup(name));
        g_autofree char *group = g_strconcat("spring.profiles.group.", name, NULL);
        const struct config_property *members;
        add_profiles(reading, profiles, resolve_strongest_list(reading, group, &members), &members);
    }
}

GPtrArray *profiles_choose(struct reading *reading)
{
    struct config *config = reading->config;
    const struct config_property *origin;
    for (unsigned i = 0; i < config->sources->len; i++)
        add_profiles(reading, config->profiles,
                     resolve_list(reading, config->sources->pdata[i], "spring.profiles.include", &origin),
                     &origin);
    add_profiles(reading, config->profiles,
                 resolve_strongest_list(reading, "spring.profiles.active", &origin), &origin);
    if (config->profiles->len)
        return g_ptr_array_ref(config->profiles);

    GPtrArray *profiles = g_ptr_array_new_with_free_func(g_free);
    GPtrArray *defaults = resolve_strongest_list(reading, "spring.profiles.default", &origin);
    if (!defaults) {
        defaults = g_ptr_array_new();
        g_ptr_array_add(defaults, "default");
    }
    add_profiles(reading, profiles, defaults, &origin);
    return profiles;
}

struct condition {
    const char *at;
    const GPtrArray *profiles;
    bool malformed;
};

static bool skip(struct condition *condition, char wanted)
{
    condition->at += strspn(condition->at, " \t");
    if (*condition->at != wanted)
        return false;
    condition->at++;
    return true;
}

static bool evaluate(struct condition *condition, int depth);

static bool evaluate_operand(struct condition *condition, int depth)
{
    bool negated = false;
    while (skip(condition, '!'))
        negated = !negated;
    if (depth < NESTING_MAX && skip(condition, '(')) {
        bool holds = evaluate(condition, depth + 1);
        condition->malformed |= !skip(condition, ')');
        return holds != negated;
    }
    size_t length = strcspn(condition->at, " \t!&|()");
    g_autofree char *name = g_strndup(condition->at, length);
    condition->at += length;
    condition->malformed |= !length;
    return texts_contain(condition->profiles, name) != negated;
}

/* Stops at a change of operator, which the caller then finds where it expects the end. */
static bool evaluate(struct condition *condition, int depth)
{
    bool holds = evaluate_operand(condition, depth);
    if (skip(condition, '&')) {
        do
            holds &= evaluate_operand(condition, depth);
        while (skip(condition, '&'));
    } else {
        while (skip(condition, '|'))
            holds |= evaluate_operand(condition, depth);
    }
    return holds;
}

static bool on_platform(struct reading *reading, const struct config_source *document)
{
    const struct config_property *wanted = source_find(document, ON_PLATFORM);
    bool kubernetes = config_find(reading->config, "KUBERNETES_SERVICE_HOST");
    return !wanted || g_ascii_strcasecmp(wanted->value, kubernetes ? "kubernetes" : "none") == 0;
}

static const struct config_property *find_list(const struct config_source *document, const char *key)
{
    g_autofree char *first = g_strconcat(key, "[0]", NULL);
    return source_find(document, key) ?: source_find(document, first);
}

bool profiles_activate(struct reading *reading, const struct config_source *document,
                       const GPtrArray *profiles)
{
    if (!on_platform(reading, document))
        return false;
    if (!profiles)
        return !find_list(document, ON_PROFILE);
    const struct config_property *origin;
    g_autoptr(GPtrArray) expressions = resolve_list(reading, document, ON_PROFILE, &origin);
    bool active = !expressions || !expressions->len;
    for (unsigned i = 0; expressions && i < expressions->len; i++) {
        struct condition condition = {expressions->pdata[i], profiles, false};
        active |= evaluate(&condition, 0);
        if (condition.malformed || *condition.at)
            refuse_property(
                reading, origin,
                "\"%s\" is not a profile expression; write it like \"a & (b | !c)\", with parentheses "
                "where & and | meet",
                (const char *)expressions->pdata[i]);
    }
    return active;
}

void profiles_check_document(struct reading *reading, const struct config_source *document, bool comes_late)
{
    const struct config_property *property = find_list(document, "spring.profiles");
    if (property && *property->value)
        refuse_property(reading, property, "Spring Boot 2.4 replaced this selector; write " ON_PROFILE);
    if (!comes_late && !find_list(document, ON_PROFILE))
        return;
    static const char *const choices[] = {"spring.profiles.active", "spring.profiles.include",
                                          "spring.profiles.default"};
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        property = find_list(document, choices[i]);
        if (property)
            refuse_property(
                reading, property,
                "a document that depends on a profile cannot choose profiles; move this to the main "
                "document, or use spring.profiles.group");
    }
}
