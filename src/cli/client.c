#include "cli/client.h"

#include <curl/curl.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "cli/output.h"
#include "daemon/state_dir.h"

#define CONNECT_TIMEOUT_MS 10000L
#define ANSWER_TIMEOUT_MS 120000L
#define SERVICE_FOLDER "/run/taskd"
#define RESTART_TIMEOUT_US (INT64_C(30) * G_USEC_PER_SEC)
#define RESTART_CHECK_US 20000
#define HTTP_NO_CONTENT 204
#define HTTP_UNAUTHORIZED 401
#define HTTP_SERVER_ERROR 500

struct client {
    CURL *curl;
    const char *typed;  /* --url or TASKD_URL */
    const char *folder; /* where a record was found */
    char *url;
    char *token;
    bool recorded; /* `url` is the one that a daemon on this machine recorded */
};

static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

/* Waits out a restart of the service: systemd keeps its folder only while the daemon runs or restarts. */
static daemon_record *read_record(const char *folder, GError **error)
{
    int64_t deadline_us = clock_steady_us() + RESTART_TIMEOUT_US;
    for (;; g_usleep(RESTART_CHECK_US)) {
        g_autoptr(GError) failure = NULL;
        daemon_record *record = daemon_record_read(folder, &failure);
        if (record)
            return record;
        if (!g_str_equal(folder, SERVICE_FOLDER) || failure->code != G_FILE_ERROR_NOENT ||
            !g_file_test(folder, G_FILE_TEST_IS_DIR) || clock_steady_us() > deadline_us) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
}

static daemon_record *find_record(const char **folder, GError **error)
{
    const char *folders[] = {variable("TASKD_STATE_DIR"), variable("RUNTIME_DIRECTORY"), "data",
                             SERVICE_FOLDER};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autoptr(GError) failure = NULL;
        daemon_record *record =
            folders[i] ? (error ? read_record : daemon_record_read)(folders[i], &failure) : NULL;
        if (record) {
            *folder = folders[i];
            return record;
        }
        /* A working directory that may not be entered gives the same error as a private folder. */
        if (g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_ACCES) &&
            (i == 0 || g_file_test(folders[i], G_FILE_TEST_IS_DIR))) {
            error_set(error, ERROR_FORBIDDEN,
                      "%s is private to the daemon's user; use sudo, or give --url (or TASKD_URL)",
                      folders[i]);
            return NULL;
        }
        /* With TASKD_STATE_DIR set, the other folders would lead to the wrong daemon. */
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
    bool is_web = parts &&
                  g_strv_contains((const char *[]){"http", "https", NULL}, g_uri_get_scheme(parts)) &&
                  *g_uri_get_host(parts);
    if (!is_web || strchr(url, ' ') || g_uri_get_query(parts) || g_uri_get_userinfo(parts)) {
        error_set(error, ERROR_INVALID,
                  "the daemon's address must look like http://127.0.0.1:8080; a token goes in TASKD_TOKEN");
        return NULL;
    }
    while (g_str_has_suffix(url, "/"))
        url[strlen(url) - 1] = '\0';
    return g_steal_pointer(&url);
}

static bool locate(client *self, GError **error)
{
    /* After a restart only the same folder counts, so that no other daemon is addressed. */
    g_autoptr(daemon_record) record = self->folder ? read_record(self->folder, NULL)
                                                   : find_record(&self->folder, self->typed ? NULL : error);
    if (!record && !self->typed && self->folder)
        return error_set(error, ERROR_UNAVAILABLE, "the daemon recorded in %s is not running", self->folder);
    self->url = self->typed ? tidy_url(self->typed, error) : record ? g_strdup(record->url) : NULL;
    if (!self->url)
        return false;

    self->recorded = record && g_str_equal(self->url, record->url);
    if (variable("TASKD_TOKEN"))
        self->token = g_strstrip(g_strdup(variable("TASKD_TOKEN")));
    else if (self->recorded)
        self->token = g_strdup(record->token);
    return true;
}

static void clear_address(client *self)
{
    g_clear_pointer(&self->url, g_free);
    g_clear_pointer(&self->token, g_free);
}

client *client_new(const char *url)
{
    client *self = g_new0(client, 1);
    self->curl = curl_easy_init();
    self->typed = url ?: variable("TASKD_URL");
    return self;
}

void client_free(client *self)
{
    curl_easy_cleanup(self->curl);
    clear_address(self);
    g_free(self);
}

struct transfer {
    CURL *curl;
    const struct client_request *request;
    GString *body;
    GError *error; /* of `take_line` */
};

static bool is_lines(CURL *curl)
{
    const char *media = NULL;
    curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &media);
    return g_strcmp0(media, "application/x-ndjson") == 0;
}

static size_t collect(const char *data, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    const struct client_request *request = transfer->request;
    const char *end = data + size * count;
    bool by_line = request->take_line && is_lines(transfer->curl);
    for (const char *line_end; by_line && (line_end = memchr(data, '\n', (size_t)(end - data)));
         data = line_end + 1) {
        g_string_append_len(transfer->body, data, line_end - data);
        if (!request->take_line(transfer->body->str, request->context, &transfer->error))
            return 0;
        g_string_truncate(transfer->body, 0);
    }
    g_string_append_len(transfer->body, data, end - data);
    return size * count;
}

static void set_connection_options(const client *self)
{
    CURL *curl = self->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "taskd/" TASKD_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    /* A proxy would see the token, and would hide from the daemon which local user is calling. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (variable("CURL_CA_BUNDLE")) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, variable("CURL_CA_BUNDLE"));
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL); /* or the system's authorities would count too */
    }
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

static client_reply *exchange(client *self, const struct client_request *request, GError **error)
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
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     request->no_timeout ? 0L : (long)request->wait_ms + ANSWER_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    struct transfer transfer = {curl, request, .body = reply->body};
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
    if (g_str_equal(request->method, "POST") || request->body) {
        size_t size = 0;
        const void *data = request->body ? g_bytes_get_data(request->body, &size) : NULL;
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, data ? data : "");
        /* libcurl repeats a request when a used connection dies, which could submit a task twice. */
        curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, 1L);
    }
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    if (transfer.error) {
        g_propagate_error(error, transfer.error);
        return NULL;
    }
    if (code != CURLE_OK) {
        long sent = 0;
        curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent);
        bool unsettled = sent && g_str_equal(request->method, "POST");
        error_set(error, unsettled ? ERROR_UNSETTLED : ERROR_UNAVAILABLE, "no answer from %s: %s%s",
                  self->url, curl_easy_strerror(code),
                  unsettled ? "; the request may or may not have taken effect" : "");
        clear_address(self);
        return NULL;
    }

    const char *media = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &media);
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    reply->retry_after_ms = CLAMP(retry_after_s, 0, INT32_MAX) * 1000;
    reply->is_bytes = g_strcmp0(media, "application/octet-stream") == 0 || is_lines(curl);
    if (media && strstr(media, "json"))
        reply->json = cJSON_ParseWithLength(reply->body->str, reply->body->len);
    return g_steal_pointer(&reply);
}

client_reply *client_send(client *self, const struct client_request *request, GError **error)
{
    if (!self->url && !locate(self, error))
        return NULL;
    client_reply *reply = exchange(self, request, error);
    if (!reply || reply->status != HTTP_UNAUTHORIZED || !self->recorded || variable("TASKD_TOKEN"))
        return reply;
    /* The daemon has restarted between two requests, and recorded a new token. */
    client_reply_free(reply);
    clear_address(self);
    return locate(self, error) ? exchange(self, request, error) : NULL;
}

static enum error_code code_for_status(long status)
{
#define AS_STATUS(name, http_status) http_status,
    static const long statuses[] = {ERROR_CODES(AS_STATUS)};
    for (size_t code = 0; code < G_N_ELEMENTS(statuses); code++)
        if (statuses[code] == status)
            return (enum error_code)code;
    return status > HTTP_SERVER_ERROR ? ERROR_UNAVAILABLE : ERROR_CONFLICT;
}

bool client_reply_check(const client_reply *reply, GError **error)
{
    if (reply->status >= 200 && reply->status < 300 &&
        (reply->json || reply->is_bytes || reply->status == HTTP_NO_CONTENT))
        return true;
    const char *detail = field_text(reply->json, "detail");
    if (*detail)
        return error_set(error, code_for_status(reply->status), "%s", detail);
    if (code_for_status(reply->status) == ERROR_FULL)
        return error_set(error, ERROR_FULL, "too many requests (HTTP 429)");
    return error_set(error, reply->status > HTTP_SERVER_ERROR ? ERROR_UNAVAILABLE : ERROR_CONFLICT,
                     "the answer, HTTP %ld, is not one of taskd's; check the address", reply->status);
}

client_reply *client_call(client *self, const struct client_request *request, GError **error)
{
    g_autoptr(client_reply) reply = client_send(self, request, error);
    return reply && client_reply_check(reply, error) ? g_steal_pointer(&reply) : NULL;
}

client_reply *client_get(client *self, const char *path, GError **error)
{
    return client_call(self, &(struct client_request){.method = "GET", .path = path}, error);
}

client_reply *client_call_and_print(const struct invocation *invocation, const struct client_request *request,
                                    void (*print)(const cJSON *answer), GError **error)
{
    client_reply *reply = client_call(invocation->daemon, request, error);
    if (reply && reply->json && invocation->json)
        client_reply_print(reply);
    else if (reply && reply->json)
        print(reply->json);
    return reply;
}

cJSON *client_read_health(client *self, GError **error)
{
    static const struct client_request request = {.method = "GET", .path = "/actuator/health"};
    g_autoptr(client_reply) reply = client_send(self, &request, error);
    if (!reply || (!*field_text(reply->json, "status") && !client_reply_check(reply, error)))
        return NULL;
    return reply->json ? g_steal_pointer(&reply->json) : cJSON_CreateObject();
}

void client_reply_print(const client_reply *reply)
{
    output_json_text(reply->body->str);
    putchar('\n');
}

void client_reply_free(client_reply *reply)
{
    g_string_free(reply->body, true);
    cJSON_Delete(reply->json);
    g_free(reply);
}

GString *client_path(const char *collection, const char *name, const char *rest)
{
    GString *path = g_string_new(collection);
    /* An unset shell variable must name nothing, rather than the whole collection. */
    g_string_append_uri_escaped(path, *name ? name : "\"\"", NULL, false);
    return g_string_append(path, rest);
}

void client_add_query(GString *path, const char *name, const char *value)
{
    if (!value)
        return;
    g_string_append_printf(path, "%c%s=", strchr(path->str, '?') ? '&' : '?', name);
    g_string_append_uri_escaped(path, value, NULL, false);
}

void client_pass_options(GString *path, const struct invocation *invocation, const char *const *names)
{
    for (; *names; names++)
        client_add_query(path, *names, option_value(invocation, *names));
}

char **client_read_contexts(const struct invocation *invocation, GError **error)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_autofree char *given = g_strdup(option_value(invocation, "context"));
    for (char *rest = given, *pair; (pair = strsep(&rest, "\n"));) {
        size_t length = strspn(pair, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.");
        if (!length || pair[length] != '=') {
            error_set(error, ERROR_INVALID,
                      "--context %s: write NAME=VALUE, with a name of letters, digits and dashes", pair);
            return NULL;
        }
        pair[length] = '\0';
        g_strv_builder_add(words, pair);
        g_strv_builder_add(words, pair + length + 1);
    }
    return g_strv_builder_end(words);
}

int client_fail(const GError *error)
{
    g_auto(GStrv) lines = escaped_lines(error->message);
    g_autofree char *indented = g_strjoinv("\n    ", lines);
    return command_fail(error->code == ERROR_INVALID ? EXIT_USAGE : EXIT_FAILED, "%s", indented);
}

const cJSON *field(const cJSON *json, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, ".", -1);
    for (char **name = names; *name; name++)
        json = cJSON_GetObjectItemCaseSensitive(json, *name);
    return json;
}

const char *field_text(const cJSON *json, const char *path)
{
    return cJSON_GetStringValue(field(json, path)) ?: "";
}

double field_number(const cJSON *json, const char *path)
{
    const cJSON *number = field(json, path);
    return cJSON_IsNumber(number) ? number->valuedouble : 0;
}

bool field_flag(const cJSON *json, const char *path)
{
    return cJSON_IsTrue(field(json, path));
}

int64_t field_instant(const cJSON *json, const char *path)
{
    int64_t wall_ms;
    return instant_parse(field_text(json, path), &wall_ms, NULL) ? wall_ms : 0;
}
