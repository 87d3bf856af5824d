/*
 * The `http` handler: sends the payload to settings.url. No message quotes a setting or libcurl's detailed
 * error text, since a webhook's address is often its secret.
 */
#include <taskd/plugin.h>

#include <curl/curl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 60000L
#define POLL_MS 60000 /* libcurl shortens it to its own next deadline */
#define LOGGED_REPLY_BYTES ((size_t)4096)
#define MOST_IDLE_CLIENTS 64
#define CONNECTIONS_PER_CLIENT 8L
#define TOKEN_CHARACTERS "!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* Each client is a multi handle, which keeps its connections open. One task uses it at a time. */
struct clients {
    pthread_mutex_t lock;
    CURLM *idle[MOST_IDLE_CLIENTS];
    size_t idle_count;
};

struct exchange {
    taskd_task *task;
    CURL *request;
    struct curl_slist *headers;
    size_t logged_bytes;
    bool overflowed;
};

static CURLM *borrow_client(struct clients *clients)
{
    pthread_mutex_lock(&clients->lock);
    CURLM *client = clients->idle_count > 0 ? clients->idle[--clients->idle_count] : NULL;
    pthread_mutex_unlock(&clients->lock);
    if (client)
        return client;
    client = curl_multi_init();
    if (client)
        curl_multi_setopt(client, CURLMOPT_MAXCONNECTS, CONNECTIONS_PER_CLIENT);
    return client;
}

static void return_client(struct clients *clients, CURLM *client)
{
    pthread_mutex_lock(&clients->lock);
    bool kept = clients->idle_count < MOST_IDLE_CLIENTS;
    if (kept)
        clients->idle[clients->idle_count++] = client;
    pthread_mutex_unlock(&clients->lock);
    if (!kept)
        curl_multi_cleanup(client);
}

static bool is_token(const char *text)
{
    return *text && text[strspn(text, TOKEN_CHARACTERS)] == '\0';
}

static bool has_header(const struct exchange *exchange, const char *name)
{
    size_t length = strlen(name);
    for (const struct curl_slist *line = exchange->headers; line; line = line->next) {
        if (strncasecmp(line->data, name, length) == 0 && line->data[length] == ':')
            return true;
    }
    return false;
}

/* libcurl leaves out a header whose value is empty, even one of its own. */
static int add_header(struct exchange *exchange, const char *name, const char *value)
{
    /* A secret from a file or a YAML block often ends in a line break. */
    size_t length = strcspn(value, "\r\n");
    if (!is_token(name) || value[length + strspn(value + length, "\r\n")] != '\0')
        return taskd_give_up(exchange->task,
                             "settings.headers has a name that is no header name, or a value of "
                             "several lines; write Name: value");
    char *line;
    if (asprintf(&line, "%s: %.*s", name, (int)length, value) < 0)
        return taskd_fail(exchange->task, "out of memory");
    struct curl_slist *headers = curl_slist_append(exchange->headers, line);
    free(line);
    if (!headers)
        return taskd_fail(exchange->task, "out of memory");
    exchange->headers = headers;
    return TASKD_OK;
}

static int set_headers(struct exchange *exchange, bool has_body)
{
    taskd_task *task = exchange->task;
    int status = TASKD_OK;
    const char *name;
    const char *value;
    for (size_t i = 0; status == TASKD_OK && (value = taskd_setting_at(task, "headers.", i, &name)); i++)
        status = add_header(exchange, name, value);

    const char *const defaults[][2] = {
        {"Content-Type", has_body ? "application/octet-stream" : NULL},
        {"User-Agent", "taskd"},
        {"Expect", ""}, /* a server that ignores it would cost a second */
        {"X-Task-Id", taskd_id(task)},
        {"X-Request-Id", taskd_context(task, "x-request-id")},
        {"traceparent", taskd_context(task, "traceparent")},
    };
    for (size_t i = 0; status == TASKD_OK && i < sizeof defaults / sizeof *defaults; i++) {
        if (defaults[i][1] && !has_header(exchange, defaults[i][0]))
            status = add_header(exchange, defaults[i][0], defaults[i][1]);
    }
    curl_easy_setopt(exchange->request, CURLOPT_HTTPHEADER, exchange->headers);
    return status;
}

static int set_message(struct exchange *exchange)
{
    const char *written = taskd_setting(exchange->task, "method");
    char method[32];
    if (snprintf(method, sizeof method, "%s", written ? written : "POST") >= (int)sizeof method ||
        !is_token(method))
        return taskd_give_up(exchange->task, "settings.method must be one word, such as POST, PUT or GET");
    for (char *letter = method; *letter; letter++) {
        if (*letter >= 'a' && *letter <= 'z')
            *letter += 'A' - 'a';
    }

    size_t size;
    const char *payload = taskd_payload(exchange->task, &size);
    bool head = strcmp(method, "HEAD") == 0;
    bool has_body = !head && (size > 0 || strcmp(method, "GET") != 0);
    if (has_body) {
        curl_easy_setopt(exchange->request, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(exchange->request, CURLOPT_POSTFIELDS, payload);
    }
    if (head)
        curl_easy_setopt(exchange->request, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(exchange->request, CURLOPT_CUSTOMREQUEST, method);
    return set_headers(exchange, has_body);
}

static long reply_status(const struct exchange *exchange)
{
    long status = 0;
    curl_easy_getinfo(exchange->request, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* A good reply is the result. The start of any other goes to the log, and the rest is not waited for. */
static size_t receive(char *bytes, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t size = unit * count;
    if (reply_status(exchange) / 100 == 2) {
        exchange->overflowed = taskd_write(exchange->task, bytes, size) != TASKD_OK;
        return exchange->overflowed ? 0 : size;
    }
    if (size > LOGGED_REPLY_BYTES - exchange->logged_bytes)
        size = LOGGED_REPLY_BYTES - exchange->logged_bytes;
    taskd_log_bytes(exchange->task, bytes, size);
    exchange->logged_bytes += size;
    return size;
}

static int prepare(struct exchange *exchange)
{
    taskd_task *task = exchange->task;
    CURL *request = exchange->request;
    const char *url = taskd_setting(task, "url");
    if (!url || !*url)
        return taskd_give_up(
            task, "http needs settings.url: define a type under taskd.tasks with handler: http and "
                  "settings: {url: \"https://...\"}");
    if (strncasecmp(url, "http://", strlen("http://")) != 0 &&
        strncasecmp(url, "https://", strlen("https://")) != 0)
        return taskd_give_up(task, "settings.url must begin with http:// or https://");

    const char *proxy = taskd_setting(task, "proxy");
    const char *ca_file = taskd_setting(task, "ca-file");
    curl_easy_setopt(request, CURLOPT_URL, url);
    curl_easy_setopt(request, CURLOPT_PROTOCOLS_STR, "http,https");
    /* Empty strings keep libcurl from reading the environment, which differs from one isolation to the next.
     */
    curl_easy_setopt(request, CURLOPT_PROXY, proxy ? proxy : "");
    curl_easy_setopt(request, CURLOPT_NOPROXY, "");
    if (ca_file)
        curl_easy_setopt(request, CURLOPT_CAINFO, ca_file);
    curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(request, CURLOPT_QUICK_EXIT, 1L); /* or a cancel would wait for a name look-up */
    curl_easy_setopt(request, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(request, CURLOPT_TIMEOUT_MS, taskd_timeout_ms(task) > 0 ? 0L : DEFAULT_TIMEOUT_MS);
    curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(request, CURLOPT_WRITEDATA, exchange);
    return set_message(exchange);
}

/* CURLE_ABORTED_BY_CALLBACK if the task was asked to stop. */
static CURLcode transfer(struct exchange *exchange, CURLM *client)
{
    struct curl_waitfd cancel = {.fd = taskd_cancel_fd(exchange->task), .events = CURL_WAIT_POLLIN};
    if (cancel.fd < 0 || curl_multi_add_handle(client, exchange->request) != CURLM_OK)
        return CURLE_FAILED_INIT;

    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    while (!taskd_cancelled(exchange->task)) {
        int count;
        CURLMcode trouble = curl_multi_perform(client, &count);
        const CURLMsg *done = curl_multi_info_read(client, &count);
        if (done || trouble || curl_multi_poll(client, &cancel, 1, POLL_MS, NULL) != CURLM_OK) {
            result = done ? done->data.result : CURLE_FAILED_INIT;
            break;
        }
    }
    curl_multi_remove_handle(client, exchange->request);
    return result;
}

static int report_status(taskd_task *task, long status)
{
    if (status == 408 || status == 429 || status / 100 == 5)
        return taskd_fail(task, "the server answered with HTTP status %ld", status);
    const char *hint = "; redirects are not followed, so put the final address in settings.url";
    return taskd_give_up(task, "the server answered with HTTP status %ld%s", status,
                         status / 100 == 3 ? hint : "");
}

static int report(const struct exchange *exchange, CURLcode result)
{
    taskd_task *task = exchange->task;
    long status = reply_status(exchange);
    if (exchange->overflowed)
        return taskd_give_up(task, "the reply is too large: over %zu bytes; raise taskd.limits.result-size",
                             taskd_result_limit(task));
    if (result == CURLE_ABORTED_BY_CALLBACK)
        return taskd_fail(task, "the request was stopped before it had finished");
    if (status >= 300 || (result == CURLE_OK && status < 200))
        return report_status(task, status);

    const char *cause = curl_easy_strerror(result);
    long system_error = 0;
    switch (result) {
    case CURLE_OK:
        return TASKD_OK;
    case CURLE_URL_MALFORMAT:
        return taskd_give_up(task, "settings.url is not a valid address; write a space as %%20");
    case CURLE_UNSUPPORTED_PROTOCOL:
        return taskd_give_up(task, "the server does not speak HTTP; check settings.url");
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return taskd_give_up(task,
                             "the server's certificate is not trusted (%s); name a private authority in "
                             "settings.ca-file",
                             cause);
    case CURLE_OPERATION_TIMEDOUT:
        return taskd_fail(task, "the request timed out; the limit is 60s unless the type has a timeout");
    default:
        curl_easy_getinfo(exchange->request, CURLINFO_OS_ERRNO, &system_error);
        return taskd_fail(task, "the request failed: %s%s%s", cause, system_error ? ": " : "",
                          system_error ? strerrordesc_np((int)system_error) : "");
    }
}

static int handle_http(taskd_task *task)
{
    struct clients *clients = taskd_state(task);
    CURLM *client = borrow_client(clients);
    struct exchange exchange = {.task = task, .request = curl_easy_init()};
    int status = client && exchange.request ? prepare(&exchange) : taskd_fail(task, "out of memory");
    if (status == TASKD_OK)
        status = report(&exchange, transfer(&exchange, client));
    curl_easy_cleanup(exchange.request);
    curl_slist_free_all(exchange.headers);
    if (client)
        return_client(clients, client);
    return status;
}

static void stop(taskd_plugin *plugin)
{
    struct clients *clients = taskd_plugin_state(plugin);
    while (clients->idle_count > 0)
        curl_multi_cleanup(clients->idle[--clients->idle_count]);
    free(clients);
    curl_global_cleanup();
}

TASKD_PLUGIN(plugin)
{
    CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (result != CURLE_OK)
        return taskd_plugin_fail(plugin, "cannot start libcurl: %s", curl_easy_strerror(result));
    struct clients *clients = calloc(1, sizeof *clients);
    if (!clients)
        return taskd_plugin_fail(plugin, "out of memory");
    pthread_mutex_init(&clients->lock, NULL);
    taskd_set_state(plugin, clients);
    taskd_on_stop(plugin, stop);
    return taskd_register(plugin, "http", handle_http);
}
