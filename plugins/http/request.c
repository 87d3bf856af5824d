#include "request.h"

#include "../setting_shapes.h"
#include "reply.h"
#include "signature.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TOKEN_CHARACTERS "!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define CONTEXT_HEADER "x-context-"

static bool is_token(const char *text)
{
    return *text && text[strspn(text, TOKEN_CHARACTERS)] == '\0';
}

static bool has_header(const struct request *request, const char *name)
{
    size_t length = strlen(name);
    for (const struct curl_slist *line = request->headers; line; line = line->next) {
        if (strncasecmp(line->data, name, length) == 0 && line->data[length] == ':')
            return true;
    }
    return false;
}

/* libcurl leaves out a header whose value is empty, even one of its own. */
static int add_header(struct request *request, const char *name, const char *value)
{
    /* A secret from a file or a YAML block often ends in a line break. */
    size_t length = strcspn(value, "\r\n");
    if (!is_token(name) || value[length + strspn(value + length, "\r\n")] != '\0')
        return taskd_give_up(request->task,
                             "settings.headers has a name that is no header name, or a value of "
                             "several lines; write Name: value");
    char *line;
    if (asprintf(&line, "%s: %.*s", name, (int)length, value) < 0)
        return taskd_fail(request->task, "out of memory");
    struct curl_slist *headers = curl_slist_append(request->headers, line);
    free(line);
    if (!headers)
        return taskd_fail(request->task, "out of memory");
    request->headers = headers;
    return TASKD_OK;
}

/* settings.headers has the last word on each of these. Without a value it does nothing. */
static int add_default_header(struct request *request, const char *name, const char *value)
{
    return value && !has_header(request, name) ? add_header(request, name, value) : TASKD_OK;
}

static int add_signature(struct request *request)
{
    taskd_task *task = request->task;
    if (!taskd_setting_item(task, "signing-secret", 0))
        return TASKD_OK;
    char timestamp[sizeof "-9223372036854775808"];
    snprintf(timestamp, sizeof timestamp, "%lld", (long long)time(NULL));
    char *signature = NULL;
    int status = signature_make(task, timestamp, taskd_payload(task, NULL), request->body_size, &signature);
    const char *const headers[][2] = {
        {"webhook-id", taskd_id(task)}, {"webhook-timestamp", timestamp}, {"webhook-signature", signature}};
    for (size_t i = 0; signature && status == TASKD_OK && i < sizeof headers / sizeof *headers; i++) {
        if (has_header(request, headers[i][0]))
            status = taskd_give_up(
                task, "settings.signing-secret sets the header %s; remove it from settings.headers",
                headers[i][0]);
        else
            status = add_header(request, headers[i][0], headers[i][1]);
    }
    free(signature);
    return status;
}

/* Every field that has no header of its own goes as X-Context-NAME, so that a submitter can set no other. */
static int add_context_field(struct request *request, const char *field, const char *value)
{
    static const char *const own_headers[] = {"traceparent", "tracestate", "x-request-id"};
    for (size_t i = 0; i < sizeof own_headers / sizeof *own_headers; i++) {
        if (strcasecmp(field, own_headers[i]) == 0)
            return TASKD_OK;
    }
    bool is_header =
        strcasecmp(field, "baggage") == 0 || strncasecmp(field, CONTEXT_HEADER, strlen(CONTEXT_HEADER)) == 0;
    char *name;
    if (asprintf(&name, "%s%s", is_header ? "" : CONTEXT_HEADER, field) < 0)
        return taskd_fail(request->task, "out of memory");
    int status = TASKD_OK;
    if (is_token(name) && !strpbrk(value, "\r\n"))
        status = add_default_header(request, name, value);
    else
        taskd_log(request->task, "http: the context's field %s cannot be a header, and was not sent", field);
    free(name);
    return status;
}

static int add_context(struct request *request)
{
    taskd_task *task = request->task;
    const char *pass = taskd_setting(task, "pass-context");
    if (!pass || strcasecmp(pass, "false") == 0)
        return TASKD_OK;
    if (strcasecmp(pass, "true") != 0)
        return taskd_give_up(task, "settings.pass-context must be true or false");
    int status = TASKD_OK;
    const char *key = taskd_key(task);
    if (key && strpbrk(key, "\r\n"))
        taskd_log(task, "http: the key cannot be a header, and was not sent");
    else
        status = add_default_header(request, "X-Task-Key", key);
    const char *field;
    const char *value;
    for (size_t i = 0; status == TASKD_OK && (value = taskd_context_at(task, i, &field)); i++)
        status = add_context_field(request, field, value);
    return status;
}

static int set_headers(struct request *request, bool has_body)
{
    taskd_task *task = request->task;
    int status = TASKD_OK;
    const char *name;
    const char *value;
    for (size_t i = 0; status == TASKD_OK && (value = taskd_setting_at(task, "headers.", i, &name)); i++)
        status = add_header(request, name, value);

    char attempt[sizeof "4294967295"];
    snprintf(attempt, sizeof attempt, "%u", taskd_attempt(task));
    const char *const defaults[][2] = {
        {"Content-Type", has_body ? "application/octet-stream" : NULL},
        {"User-Agent", "taskd"},
        {"Accept-Encoding", REPLY_ENCODINGS},
        {"Expect", ""}, /* a server that ignores it would cost a second */
        {"X-Task-Id", taskd_id(task)},
        {"X-Task-Attempt", attempt},
        {"X-Request-Id", taskd_context(task, "x-request-id")},
        {"traceparent", taskd_context(task, "traceparent")},
        {"tracestate", taskd_context(task, "tracestate")},
    };
    for (size_t i = 0; status == TASKD_OK && i < sizeof defaults / sizeof *defaults; i++)
        status = add_default_header(request, defaults[i][0], defaults[i][1]);
    if (status == TASKD_OK)
        status = add_context(request);
    if (status == TASKD_OK)
        status = add_signature(request);
    curl_easy_setopt(request->handle, CURLOPT_HTTPHEADER, request->headers);
    return status;
}

static int set_message(struct request *request)
{
    const char *written = taskd_setting(request->task, "method");
    char method[32];
    if (snprintf(method, sizeof method, "%s", written ? written : "POST") >= (int)sizeof method ||
        !is_token(method))
        return taskd_give_up(request->task, "settings.method must be one word, such as POST, PUT or GET");
    for (char *letter = method; *letter; letter++) {
        if (*letter >= 'a' && *letter <= 'z')
            *letter += 'A' - 'a';
    }

    size_t size;
    const char *payload = taskd_payload(request->task, &size);
    bool head = strcmp(method, "HEAD") == 0;
    bool has_body = !head && (size > 0 || strcmp(method, "GET") != 0);
    if (has_body) {
        request->body_size = size;
        curl_easy_setopt(request->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(request->handle, CURLOPT_POSTFIELDS, payload);
    }
    if (head)
        curl_easy_setopt(request->handle, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(request->handle, CURLOPT_CUSTOMREQUEST, method);
    return set_headers(request, has_body);
}

static void set_authorities(CURL *handle, const char *ca_file)
{
    curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file);
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL); /* or the system's folder would be trusted as well */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(handle, CURLOPT_CA_CACHE_TIMEOUT, 0L); /* or an edit of the file would take a day */
#endif
}

int request_prepare(struct request *request)
{
    taskd_task *task = request->task;
    CURL *handle = request->handle;
    static const char *const single_values[] = {"url", "method", "ca-file", "proxy", "pass-context", NULL};
    int status = require_single_values(task, single_values) ?: require_map(task, "headers");
    if (status != TASKD_OK)
        return status;
    const char *url = taskd_setting(task, "url");
    if (!url || !*url)
        return taskd_give_up(
            task, "http needs settings.url: define a type under taskd.tasks with handler: http and "
                  "settings: {url: \"https://...\"}");
    if (strncasecmp(url, "http://", strlen("http://")) != 0 &&
        strncasecmp(url, "https://", strlen("https://")) != 0)
        return taskd_give_up(task, "settings.url must begin with http:// or https://");

    curl_easy_setopt(handle, CURLOPT_URL, url);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif

    /* Empty strings keep libcurl from reading the environment, which differs between isolations. */
    const char *proxy = taskd_setting(task, "proxy");
    curl_easy_setopt(handle, CURLOPT_PROXY, proxy ? proxy : "");
    curl_easy_setopt(handle, CURLOPT_NOPROXY, "");
    const char *ca_file = taskd_setting(task, "ca-file");
    if (ca_file)
        set_authorities(handle, ca_file);
    return set_message(request);
}
