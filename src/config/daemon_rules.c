/* Tokens, the store, the server and the endpoints. */
#include "config/draft.h"

#include "metrics/machine.h"

#include <string.h>

static void read_secret(const struct draft *draft, const struct binding *section)
{
    struct token_settings *token = section->target;
    const struct config_property *property = setter(section, "secret-file", NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *text = read_text_file(token->secret_file, &error);
    if (!text) {
        draft_refuse(draft, property, "%s", error->message);
    } else if (!*g_strstrip(text)) {
        draft_refuse(draft, property, "%s is empty; put the secret in it", token->secret_file);
    } else if (reading_count(draft->reading, property->origin, strlen(text))) {
        token->secret = settings_copy_text(draft->settings, text);
        g_hash_table_insert(draft->reading->config->written, g_strdup(property->key),
                            g_strconcat(token->secret_file, "\n", text, NULL));
    }
}

static void complete_token(const struct draft *draft, const struct binding *section, GHashTable *owners)
{
    struct token_settings *token = section->target;
    if (!token->secret == !token->secret_file)
        draft_refuse(draft, setter(section, "secret-file", NULL),
                     "token %s %s; set either secret or secret-file", section->name,
                     token->secret ? "has two secrets" : "has no secret");
    else if (token->secret_file)
        read_secret(draft, section);

    const struct config_property *secret = setter(section, "secret", "secret-file", NULL);
    const char *other = token->secret ? g_hash_table_lookup(owners, token->secret) : NULL;
    if (other)
        draft_refuse(draft, secret, "token %s has the same secret; give each its own", other);
    else if (token->secret && strpbrk(token->secret, "\r\n"))
        draft_refuse(draft, secret, "the secret has several lines, so no header can carry it; keep one");
    else if (token->secret)
        g_hash_table_insert(owners, token->secret, section->name);

    if (token->types && token->role != ROLE_SUBMIT && token->role != ROLE_APP)
        draft_refuse(draft, setter(section, "types", NULL),
                     "this limits only the roles submit and app; set one of them, or remove it");
    if (token->types && g_strv_contains((const char *const *)token->types, "*"))
        token->types = NULL;
}

static bool stays_on_this_machine(const char *address)
{
    return (g_str_has_prefix(address, "127.") && g_hostname_is_ip_address(address)) ||
           g_str_equal(address, "::1") || g_ascii_strcasecmp(address, "localhost") == 0;
}

static const struct config_property *find_key_store(const struct draft *draft)
{
    const struct config *config = draft->reading->config;
    const struct config_property *property =
        config_find(config, "server.ssl.key-store") ?: config_find(config, "server.ssl.bundle");
    return property && *property->value ? property : NULL;
}

static void complete_tls(const struct draft *draft, const struct binding *section)
{
    struct server_settings *server = &draft->settings->server;
    bool has_pem = server->certificate_file || server->private_key_file;
    bool decided = is_set(section, "server.ssl.enabled");
    const struct config_property *key_store =
        has_pem || (decided && !server->ssl_enabled) ? NULL : find_key_store(draft);
    if (!decided || key_store)
        server->ssl_enabled = has_pem;
    /* Spring would serve HTTPS from a key store, so its owner does not expect tokens to travel in the clear.
     */
    if (key_store && !stays_on_this_machine(server->address))
        draft_refuse(draft, key_store,
                     "taskd reads only PEM files, and would serve the network plain HTTP; set "
                     "server.ssl.certificate and .certificate-private-key, or server.ssl.enabled: false");
    if (!server->ssl_enabled)
        server->certificate_file = server->private_key_file = NULL;
    else if (!section->broken && (!server->certificate_file || !server->private_key_file))
        draft_refuse(draft,
                     setter(section, "server.ssl.certificate", "server.ssl.certificate-private-key",
                            "server.ssl.enabled", NULL),
                     "HTTPS needs two PEM files; set both server.ssl.certificate and "
                     "server.ssl.certificate-private-key");
}

static void complete_management(const struct draft *draft, const struct binding *section)
{
    struct management_settings *management = &draft->settings->management;
    char *path = g_strstrip(management->base_path);
    if (*path && *path != '/')
        draft_refuse(draft, setter(section, "management.endpoints.web.base-path", NULL),
                     "this does not start with a slash; write /%s", path);
    for (size_t length = strlen(path); length && path[length - 1] == '/';)
        path[--length] = '\0';

    if (!is_set(section, "management.endpoint.health.show-components"))
        management->health_components = management->health_details;
    const GPtrArray *endpoints = draft_names(draft, GROUP_ENDPOINTS);
    for (unsigned i = 0; i < endpoints->len; i++) {
        struct binding *endpoint = endpoints->pdata[i];
        if (!is_set(endpoint, "access"))
            g_ptr_array_remove(management->endpoints, g_steal_pointer(&endpoint->target));
    }
}

static void name_root_logger(const GArray *levels)
{
    for (unsigned i = 0; i < levels->len; i++) {
        struct setting *level = &g_array_index(levels, struct setting, i);
        if (g_ascii_strcasecmp(level->name, "root") == 0)
            level->name = "ROOT";
    }
}

static void complete_store(const struct draft *draft, struct binding *section)
{
    struct settings *settings = draft->settings;
    const char *url = settings->store.url;
    if (url && !g_str_has_prefix(url, "postgresql://") && !g_str_has_prefix(url, "postgres://"))
        draft_refuse(draft, setter(section, "taskd.store.url", NULL),
                     "this is not a PostgreSQL address; write postgresql://user@host/database, or remove it "
                     "for SQLite");
    if (settings->state_dir)
        return;
    const struct config_property *given = config_find(draft->reading->config, "STATE_DIRECTORY");
    settings->state_dir = "data";
    if (given && *given->value) {
        settings->state_dir =
            settings_own(settings, g_strndup(given->value, strcspn(given->value, ":")), g_free);
        binding_child(section, "taskd.state-dir")->origin = given->origin;
    }
}

void draft_complete_daemon(struct draft *draft)
{
    struct binding *section = draft_single(draft, GROUP_DAEMON);
    const GPtrArray *tokens = draft_names(draft, GROUP_TOKENS);
    g_autoptr(GHashTable) owners = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < tokens->len; i++)
        if (!((struct binding *)tokens->pdata[i])->broken)
            complete_token(draft, tokens->pdata[i], owners);
    if (!is_set(section, "taskd.security.trust-local"))
        draft->settings->trust_local = !tokens->len;
    draft->settings->cores = machine_count_cores();
    complete_store(draft, section);
    complete_tls(draft, section);
    complete_management(draft, section);
    name_root_logger(draft->settings->log_levels);
}
