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

static int run_reload(const struct invocation *invocation)
{
    static const struct client_request refresh = {.method = "POST", .path = "/actuator/refresh"};
    g_autoptr(GError) error = NULL;
    g_autoptr(client) daemon = client_new(invocation);
    g_autoptr(client_reply) reply = client_send(daemon, &refresh, &error);
    if (!reply)
        return client_fail(error);
    if (option_given(invocation, "json"))
        client_reply_print(reply);
    if (!client_reply_check(reply, &error))
        return reply->status == HTTP_BAD_REQUEST ? command_fail(EXIT_USAGE, "%s", error->message)
                                                 : client_fail(error);
    if (option_given(invocation, "json"))
        return EXIT_OK;
    /* A saved file is usually in force before anyone can type this command. */
    print_keys(cJSON_GetArraySize(reply->json) ? "Reloaded. Changed:"
                                               : "Reloaded. No further change to apply.",
               reply->json);
    print_pending_keys(daemon);
    return EXIT_OK;
}

COMMAND(reload, .summary = "Have the daemon read its configuration again, and report the verdict",
        .description = "The whole configuration is checked, then all of it is applied or none.\n"
                       "The exit status is 2 if it was refused.",
        .shared_options = client_options, .run = run_reload)
