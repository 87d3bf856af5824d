/* The HTTP client behind every command that talks to a running daemon. */
#pragma once

#include <cjson/cJSON.h>

#include "cli/command.h"

typedef struct client client;

/*
 * The address is `url` (of --url; may be NULL), else TASKD_URL, else the one that the running daemon
 * recorded. The token is TASKD_TOKEN, else the recorded one, which is sent only to the recorded address. Both
 * are looked up at the first request and after one that got no answer, since a restart changes them.
 */
client *client_new(const char *url);
void client_free(client *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(client, client_free)

struct client_request {
    const char *method;
    const char *path;           /* with its query, escaped; see client_add_query */
    GBytes *body;               /* may be NULL */
    const char *const *headers; /* "Name: value", ending with NULL; may be NULL */
    int64_t wait_ms;            /* how long the daemon was asked to hold the request */
    bool no_timeout;            /* the answer may take any time */
    /* If set, it gets each line of a successful answer as it comes, and the reply has no body. */
    bool (*take_line)(const char *line, void *context, GError **error);
    void *context;
};

typedef struct {
    long status;
    GString *body;
    cJSON *json;            /* NULL unless the answer's type is JSON */
    bool is_bytes;          /* a result or a log */
    int64_t retry_after_ms; /* 0 without a Retry-After */
} client_reply;

/* NULL if there was no answer. GETs share one connection. */
client_reply *client_send(client *self, const struct client_request *request, GError **error);
/* The same, but an answer other than 2xx fails too, with the daemon's explanation. */
client_reply *client_call(client *self, const struct client_request *request, GError **error);
/* client_call for a plain GET. */
client_reply *client_get(client *self, const char *path, GError **error);
/* client_call, which also prints a JSON answer: as it came under --json, and otherwise through `print`. */
client_reply *client_call_and_print(const struct invocation *invocation, const struct client_request *request,
                                    void (*print)(const cJSON *answer), GError **error);
/* Health, whether it is up or down. The caller frees it. */
cJSON *client_read_health(client *self, GError **error);
/* Whether it is a 2xx. If not, `error` gets the daemon's explanation, under the code for that status. */
bool client_reply_check(const client_reply *reply, GError **error);
/* Prints the body, for --json. */
void client_reply_print(const client_reply *reply);
void client_reply_free(client_reply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(client_reply, client_reply_free)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

/* Such as "/tasks/ID/log", with `name` escaped. */
GString *client_path(const char *collection, const char *name, const char *rest);
/* Appends "?name=value" or "&name=value", escaped. Does nothing if `value` is NULL. */
void client_add_query(GString *path, const char *name, const char *value);

/* Adds those of the options `names` that were given, under the same names. `names` ends with NULL. */
void client_pass_options(GString *path, const struct invocation *invocation, const char *const *names);
/* Each --context NAME=VALUE, in turn as a name and a value. NULL if one is malformed. */
char **client_read_contexts(const struct invocation *invocation, GError **error);

/* Prints an error from this module, and returns its exit status. */
int client_fail(const GError *error);

/* For reading answers. A path is names joined by dots; what is missing reads as empty, 0 or false. */
const cJSON *field(const cJSON *json, const char *path);
const char *field_text(const cJSON *json, const char *path);
double field_number(const cJSON *json, const char *path);
bool field_flag(const cJSON *json, const char *path);
/* Wall-clock milliseconds. */
int64_t field_instant(const cJSON *json, const char *path);
