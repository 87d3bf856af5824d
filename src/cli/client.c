#include "cli/client.h"

#include <curl/curl.h>
#include <stdio.h>

#include "base/error.h"
#include "daemon/record.h"

#define CONNECT_TIMEOUT_MS 10000L
#define ANSWER_TIMEOUT_MS 120000L

struct client {
    CURL *curl;
    char *url;
    char *token;
    bool recorded; /* `url` is the one that a daemon on this machine recorded */
};

const struct command_option client_options[] = {
    {"url", "URL", "Where the daemon listens (default: $TASKD_URL, else the one running here)"},
    {"json", NULL, "Print the daemon's answer as JSON"},
    {0},
};

static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

static daemon_record *find_record(GError **error)
{
    const char *folders[] = {variable("TASKD_STATE_DIR"), variable("RUNTIME_DIRECTORY"), "data",
                             "/run/taskd"};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autoptr(GError) failure = NULL;
        daemon_record *record = folders[i] ? daemon_record_read(folders[i], &failure) : NULL;
        if (record)
            return record;
        if (g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_ACCES)) {
            error_set(error, ERROR_FORBIDDEN,
                      "%s is private to the daemon's user; use sudo, or give --url (or TASKD_URL)",
                      folders[i]);
            return NULL;
        }
        /* A folder that was named is meant: another daemon must not be taken for its own. */
        if (i == 0 && folders[i]) {
            error_set(error, ERROR_UNAVAILABLE, "no daemon is running in TASKD_STATE_DIR, %s", folders[i]);
            return NULL;
        }
    }
    error_set(error, ERROR_UNAVAILABLE,
              "no running daemon is recorded in ./data or /run/taskd; start one with `taskd serve`, or say "
              "where it is with --url, TASKD_URL or TASKD_STATE_DIR");
    return NULL;
}

static char *tidy_url(const char *typed, GError **error)
{
    g_autofree char *url = g_strconcat(strstr(typed, "://") ? "" : "http://", typed, NULL);
    g_autoptr(GUri) parts = g_uri_parse(url, G_URI_FLAGS_NONE, NULL);
    bool is_web = parts && g_str_has_prefix(g_uri_get_scheme(parts), "http") && *g_uri_get_host(parts);
    if (!is_web || strchr(url, ' ') || g_uri_get_query(parts) || g_uri_get_userinfo(parts)) {
        error_set(error, ERROR_INVALID,
                  "the daemon's address must look like http://127.0.0.1:8080; a token goes in TASKD_TOKEN");
        return NULL;
    }
    while (g_str_has_suffix(url, "/"))
        url[strlen(url) - 1] = '\0';
    return g_steal_pointer(&url);
}

client *client_new(const struct invocation *invocation, GError **error)
{
    const char *typed =
        option_given(invocation, "url") ? option_value(invocation, "url") : variable("TASKD_URL");
    g_autoptr(daemon_record) record = find_record(typed ? NULL : error);
    char *url = typed ? tidy_url(typed, error) : record ? g_strdup(record->url) : NULL;
    if (!url)
        return NULL;

    client *self = g_new0(client, 1);
    self->curl = curl_easy_init();
    self->url = url;
    self->recorded = record && g_str_equal(url, record->url);
    if (variable("TASKD_TOKEN"))
        self->token = g_strstrip(g_strdup(variable("TASKD_TOKEN")));
    else if (self->recorded)
        self->token = g_strdup(record->token);
    return self;
}

void client_free(client *self)
{
    curl_easy_cleanup(self->curl);
    g_free(self->url);
    g_free(self->token);
    g_free(self);
}

static size_t collect(const char *data, size_t size, size_t count, void *body)
{
    g_string_append_len(body, data, (gssize)(size * count));
    return size * count;
}

static void set_connection_options(const client *self)
{
    CURL *curl = self->curl;
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "taskd/" TASKD_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    /* A proxy would see the token, and would hide from the daemon which local user is calling. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (variable("CURL_CA_BUNDLE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, variable("CURL_CA_BUNDLE"));
    if (self->recorded) {
        /* The daemon is alive and holds that port, and its certificate seldom names 127.0.0.1. */
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    if (self->token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, self->token);
    }
}

client_reply *client_send(client *self, const struct client_request *request, GError **error)
{
    CURL *curl = self->curl;
    g_autofree char *url = g_strconcat(self->url, request->path, NULL);
    g_autoptr(client_reply) reply = g_new0(client_reply, 1);
    reply->body = g_string_new(NULL);
    struct curl_slist *headers = NULL;
    for (const char *const *header = request->headers; header && *header; header++)
        headers = curl_slist_append(headers, *header);

    curl_easy_reset(curl);
    set_connection_options(self);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)request->wait_ms + ANSWER_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply->body);
    if (g_str_equal(request->method, "POST")) {
        size_t size = 0;
        const void *data = request->body ? g_bytes_get_data(request->body, &size) : NULL;
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, data ? data : "");
        /* libcurl repeats a request when a used connection dies, which could submit a task twice. */
        curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, 1L);
    }
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    if (code != CURLE_OK) {
        error_set(error, ERROR_UNAVAILABLE, "no answer from %s: %s", self->url, curl_easy_strerror(code));
        return NULL;
    }

    const char *media = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &media);
    if (media && strstr(media, "json"))
        reply->json = cJSON_ParseWithLength(reply->body->str, reply->body->len);
    return g_steal_pointer(&reply);
}

bool client_reply_check(const client_reply *reply, GError **error)
{
    if (reply->status >= 200 && reply->status < 300)
        return true;
    const char *detail = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(reply->json, "detail"));
    if (detail)
        return error_set(error, ERROR_CONFLICT, "%s", detail);
    return error_set(error, ERROR_CONFLICT, "the answer was HTTP %ld; is that address taskd's?",
                     reply->status);
}

client_reply *client_call(client *self, const struct client_request *request, GError **error)
{
    g_autoptr(client_reply) reply = client_send(self, request, error);
    return reply && client_reply_check(reply, error) ? g_steal_pointer(&reply) : NULL;
}

void client_reply_print(const client_reply *reply)
{
    fwrite(reply->body->str, 1, reply->body->len, stdout);
    if (!g_str_has_suffix(reply->body->str, "\n"))
        putchar('\n');
}

void client_reply_free(client_reply *reply)
{
    g_string_free(reply->body, true);
    cJSON_Delete(reply->json);
    g_free(reply);
}

void client_add_query(GString *path, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(path, "%c%s=", strchr(path->str, '?') ? '&' : '?', name);
    g_string_append_uri_escaped(path, value, NULL, false);
}

int client_fail(const GError *error)
{
    return command_fail(error->code == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILED, "%s", error->message);
}
