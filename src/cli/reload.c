#include <stdio.h>

#include "base/log.h"
#include "cli/client.h"

#define HTTP_BAD_REQUEST 400

static void print_keys(const char *heading, const cJSON *keys)
{
    g_autoptr(GString) text = g_string_new(heading);
    const cJSON *key;
    cJSON_ArrayForEach (key, keys) {
        g_string_append(text, "\n  ");
        log_escape(text, cJSON_IsString(key) ? key->valuestring : "?");
    }
    puts(text->str);
}

static void print_pending_keys(client *daemon)
{
    static const char *const path[] = {"components", "config", "details", "pendingRestart"};
    /* Health may well be down for another reason; its details are there all the same. */
    g_autoptr(client_reply) health =
        client_send(daemon, &(struct client_request){.method = "GET", .path = "/actuator/health"}, NULL);
    const cJSON *keys = health ? health->json : NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(path); i++)
        keys = cJSON_GetObjectItemCaseSensitive(keys, path[i]);
    if (cJSON_GetArraySize(keys))
        print_keys("Pending until a restart:", keys);
}

static int run_reload(const struct invocation *invocation)
{
    static const struct client_request refresh = {.method = "POST", .path = "/actuator/refresh"};
    g_autoptr(GError) error = NULL;
    g_autoptr(client) daemon = client_new(invocation, &error);
    g_autoptr(client_reply) reply = daemon ? client_send(daemon, &refresh, &error) : NULL;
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
