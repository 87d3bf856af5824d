/*
 * The `http` handler: sends the payload to settings.url. No message quotes a setting or libcurl's detailed
 * error text, since a webhook's address is often its secret.
 */
#include "clients.h"
#include "reply.h"
#include "request.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 60000L
#define POLL_MS 60000 /* libcurl shortens it to its own next deadline */
/* Under the 5s after which many servers close an idle connection: a request that meets the close fails. */
#define IDLE_CONNECTION_MAX_S 3L

struct exchange {
    struct request request;
    struct reply reply;
    unsigned sends; /* that libcurl has asked for */
};

/* When a reused connection closes without a reply, libcurl sends again, though the server may have acted. */
static int allow_one_send(void *context, char *server, char *client, int server_port, int client_port)
{
    (void)server, (void)client, (void)server_port, (void)client_port;
    struct exchange *exchange = context;
    return ++exchange->sends == 1 ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static void set_transfer_options(struct exchange *exchange)
{
    CURL *handle = exchange->request.handle;
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L); /* or a cancel would wait for a name look-up */
#endif
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_MAXAGE_CONN, IDLE_CONNECTION_MAX_S);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS,
                     taskd_timeout_ms(exchange->request.task) > 0 ? 0L : DEFAULT_TIMEOUT_MS);
    curl_easy_setopt(handle, CURLOPT_PREREQFUNCTION, allow_one_send);
    curl_easy_setopt(handle, CURLOPT_PREREQDATA, exchange);
}

/* CURLE_ABORTED_BY_CALLBACK if the task was asked to stop. */
static CURLcode transfer(const struct exchange *exchange, CURLM *client)
{
    const struct request *request = &exchange->request;
    struct curl_waitfd cancel = {.fd = taskd_cancel_fd(request->task), .events = CURL_WAIT_POLLIN};
    if (cancel.fd < 0 || curl_multi_add_handle(client, request->handle) != CURLM_OK)
        return CURLE_FAILED_INIT;

    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    for (bool stopping = false; !stopping;) {
        /* Once sent, the request gets a last look: a reply that has already arrived spares it a repeat. */
        stopping = taskd_cancelled(request->task);
        if (stopping && exchange->sends == 0)
            break;
        int count;
        CURLMcode trouble = curl_multi_perform(client, &count);
        const CURLMsg *done = curl_multi_info_read(client, &count);
        if (done || trouble ||
            (!stopping && curl_multi_poll(client, &cancel, 1, POLL_MS, NULL) != CURLM_OK)) {
            result = done ? done->data.result : CURLE_FAILED_INIT;
            break;
        }
    }
    curl_multi_remove_handle(client, request->handle);
    return result;
}

static int report_status(taskd_task *task, long status, int64_t retry_after_ms)
{
    if (status != 408 && status != 429 && status / 100 != 5) {
        const char *hint = "; redirects are not followed, so put the final address in settings.url";
        return taskd_give_up(task, "the server answered with HTTP status %ld%s", status,
                             status / 100 == 3 ? hint : "");
    }
    if (retry_after_ms == 0)
        return taskd_fail(task, "the server answered with HTTP status %ld", status);
    return taskd_retry_in(task, retry_after_ms,
                          "the server answered with HTTP status %ld, and asked for a wait of %" PRId64 "s",
                          status, retry_after_ms / 1000);
}

static int report_transfer_error(const struct request *request, CURLcode result)
{
    taskd_task *task = request->task;
    const char *cause = curl_easy_strerror(result);
    long system_error = 0;
    switch (result) {
    case CURLE_ABORTED_BY_CALLBACK:
        return taskd_fail(task, "the request was stopped before it had finished");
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
        curl_easy_getinfo(request->handle, CURLINFO_OS_ERRNO, &system_error);
        return taskd_fail(task, "the request failed: %s%s%s", cause, system_error ? ": " : "",
                          system_error ? strerrordesc_np((int)system_error) : "");
    }
}

static int report(const struct exchange *exchange, CURLcode result)
{
    taskd_task *task = exchange->request.task;
    const struct reply *reply = &exchange->reply;
    long status = reply_status(reply);
    if (status >= 300 || (result == CURLE_OK && status < 200))
        return report_status(task, status, reply->retry_after_ms);
    if (reply->fault == FAULT_TOO_LARGE)
        return taskd_give_up(task, "the reply is too large: over %zu bytes; raise taskd.limits.result-size",
                             taskd_result_limit(task));
    if (reply->fault == FAULT_UNSUPPORTED)
        return taskd_give_up(
            task, "the reply is compressed in a way that taskd cannot unpack; offer only " REPLY_ENCODINGS
                  " in the header Accept-Encoding");
    if (reply->fault == FAULT_CORRUPT)
        return taskd_fail(task, "the reply's compressed body is corrupt");
    if (exchange->sends > 1)
        return taskd_fail(task,
                          "the server closed the connection without a reply; it may have got the request");
    if (result != CURLE_OK)
        return report_transfer_error(&exchange->request, result);
    if (!reply_is_whole(reply))
        return taskd_fail(task, "the reply was cut short");
    return taskd_complete(task);
}

static int send_request(taskd_task *task, CURL *handle, CURLM *client)
{
    struct exchange exchange = {.request = {.task = task, .handle = handle}};
    reply_init(&exchange.reply, task, handle);
    set_transfer_options(&exchange);
    int status = request_prepare(&exchange.request);
    if (status == TASKD_OK)
        status = report(&exchange, transfer(&exchange, client));
    if (status != TASKD_OK)
        taskd_log_bytes(task, exchange.reply.start, exchange.reply.start_size);
    curl_easy_cleanup(handle);
    curl_slist_free_all(exchange.request.headers);
    reply_clear(&exchange.reply);
    return status;
}

static int handle_http(taskd_task *task)
{
    struct clients *clients = taskd_state(task);
    CURLM *client = clients_borrow(clients);
    CURL *handle = client ? curl_easy_init() : NULL;
    int status = handle ? send_request(task, handle, client) : taskd_fail(task, "out of memory");
    if (client)
        clients_return(clients, client);
    return status;
}

static void stop(taskd_plugin *plugin)
{
    clients_free(taskd_plugin_state(plugin));
    curl_global_cleanup();
}

TASKD_PLUGIN(plugin)
{
    CURLcode result = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (result != CURLE_OK)
        return taskd_plugin_fail(plugin, "cannot start libcurl: %s", curl_easy_strerror(result));
    struct clients *clients = clients_new();
    if (!clients)
        return taskd_plugin_fail(plugin, "out of memory");
    taskd_set_isolation(plugin, TASKD_ISOLATION_PLUGIN);
    taskd_set_state(plugin, clients);
    taskd_on_stop(plugin, stop);
    return taskd_register(plugin, "http", handle_http);
}
