#include "cli/client.h"
#include "cli/output.h"

#define HTTP_BAD_REQUEST 400

static void print_keys(const char *heading, const cJSON *keys)
{
    g_autoptr(page) out = page_new(stdout);
    page_paragraph(out, 0, STYLE_PLAIN, "%s", heading);
    const cJSON *key;
    cJSON_ArrayForEach (key, keys)
        page_paragraph(out, 2, STYLE_PLAIN, "%s", field_text(key, ""));
}

static void print_pending_keys(client *daemon)
{
    g_autoptr(cJSON) health = client_read_health(daemon, NULL);
    const cJSON *keys = field(health, "components.config.details.pendingRestart");
    if (cJSON_GetArraySize(keys))
        print_keys("Pending until a restart:", keys);
}

static void print_plugin(const cJSON *plugin)
{
    g_autofree char *heading = g_strdup_printf("Reloaded %s@%.6s. Its handlers:", field_text(plugin, "name"),
                                               field_text(plugin, "hash"));
    print_keys(heading, field(plugin, "handlers"));
}

static int run_reload(const struct invocation *invocation)
{
    const char *plugin = option_value(invocation, "plugin");
    g_autoptr(GString) path =
        plugin ? client_path("/actuator/plugins/", plugin, "/reload") : g_string_new("/actuator/refresh");
    const struct client_request request = {.method = "POST", .path = path->str, .no_timeout = plugin};
    g_autoptr(GError) error = NULL;
    g_autoptr(client_reply) reply = client_send(invocation->daemon, &request, &error);
    if (!reply)
        return client_fail(error);
    if (invocation->json)
        client_reply_print(reply);
    if (!client_reply_check(reply, &error))
        return reply->status == HTTP_BAD_REQUEST ? command_fail(EXIT_USAGE, "%s", error->message)
                                                 : client_fail(error);
    if (invocation->json)
        return EXIT_OK;
    if (plugin) {
        print_plugin(reply->json);
        return EXIT_OK;
    }
    /* A saved file is usually in force before anyone can type this command. */
    print_keys(cJSON_GetArraySize(reply->json) ? "Reloaded. Changed:"
                                               : "Reloaded. No further change to apply.",
               reply->json);
    print_pending_keys(invocation->daemon);
    return EXIT_OK;
}

COMMAND(reload, .summary = "Have the daemon read its configuration again, and report the verdict",
        .description = "The whole configuration is checked, then all of it is applied or none.\n"
                       "The exit status is 2 if it was refused.\n\n"
                       "With --plugin, that plugin is replaced instead, as after a deployment. Running\n"
                       "tasks finish on the old code, which goes on serving if the new does not start.",
        .options = OPTIONS({"plugin", "NAME", "Replace this plugin"}), .is_client = true, .run = run_reload)
