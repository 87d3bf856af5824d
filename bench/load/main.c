/*
 * The load generator: one thread, one write and one read for each request, to 127.0.0.1 only. Prints JSON.
 *
 * Each connection has one request in flight. With --rate, requests fall due on a fixed timetable instead, and
 * latency counts from when each was due, so a stall is charged to every request that it delayed. Where the
 * protocol has workers, the run lasts until they have completed every accepted job. With --work each worker
 * has a thread, so that they can use every core.
 */
#include "load.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "../work.h"

#define NS_PER_S INT64_C(1000000000)
#define PATIENCE_S 60
#define WORKERS 8
#define COMPLETION_POLL_NS 1000000

static char *protocol_name = "http", *text;
static int port, connections = 64, payload_bytes = 100, lines, work_us;
static gint64 count = INT64_MAX, first_number, distinct = INT64_MAX;
static double seconds = 1, rate;
static struct request_shape shape = {.method = "POST", .target = "/tasks?type=noop"};

static const GOptionEntry options[] = {
    {"port", 0, 0, G_OPTION_ARG_INT, &port, "The server's port on 127.0.0.1", "N"},
    {"protocol", 0, 0, G_OPTION_ARG_STRING, &protocol_name, "http, beanstalkd or gearman", "NAME"},
    {"connections", 0, 0, G_OPTION_ARG_INT, &connections, "Producers' connections (64)", "N"},
    {"seconds", 0, 0, G_OPTION_ARG_DOUBLE, &seconds, "Stop sending after this long (1)", "S"},
    {"count", 0, 0, G_OPTION_ARG_INT64, &count, "Stop sending after this many requests", "N"},
    {"rate", 0, 0, G_OPTION_ARG_DOUBLE, &rate, "Requests a second, in an open loop", "N"},
    {"method", 0, 0, G_OPTION_ARG_STRING, &shape.method, "The HTTP method (POST)", "NAME"},
    {"target", 0, 0, G_OPTION_ARG_STRING, &shape.target, "Path and query; # is the request's number", "TEXT"},
    {"header", 0, 0, G_OPTION_ARG_STRING, &shape.header, "One more header; # as in the target", "TEXT"},
    {"first", 0, 0, G_OPTION_ARG_INT64, &first_number, "The first request's number (0)", "N"},
    {"distinct", 0, 0, G_OPTION_ARG_INT64, &distinct, "Repeat the numbers after this many", "N"},
    {"payload", 0, 0, G_OPTION_ARG_INT, &payload_bytes, "The payload's size (100)", "BYTES"},
    {"text", 0, 0, G_OPTION_ARG_STRING, &text, "The payload itself", "TEXT"},
    {"lines", 0, 0, G_OPTION_ARG_INT, &lines, "Send a batch of this many payloads, one a line", "N"},
    {"work", 0, 0, G_OPTION_ARG_INT, &work_us, "CPU time for each job, with which its payload starts", "US"},
    {0},
};

static const struct protocol *protocol;
static int epoll_fd;
static GQueue idle;
static GArray *latencies_ns;
static int64_t began_ns, requested, accepted, refused;
static _Atomic int64_t completed;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void watch(struct connection *connection, int operation)
{
    struct epoll_event event = {EPOLLIN | (connection->awaits_room ? EPOLLOUT : 0), {connection}};
    if (epoll_ctl(epoll_fd, operation, connection->fd, &event) < 0)
        err(1, "epoll_ctl");
}

static void send_output(struct connection *connection)
{
    GString *output = connection->output;
    if (output->len == 0)
        return;
    ssize_t size = send(connection->fd, output->str + connection->sent, output->len - connection->sent,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && errno != EAGAIN)
        err(1, "send");
    connection->sent += MAX(size, 0);
    if (connection->sent == output->len) {
        g_string_truncate(output, 0);
        connection->sent = 0;
    }
    if (connection->awaits_room != (output->len > 0)) {
        connection->awaits_room = output->len > 0;
        watch(connection, EPOLL_CTL_MOD);
    }
}

static void read_input(struct connection *connection)
{
    char bytes[1 << 16];
    ssize_t size = recv(connection->fd, bytes, sizeof bytes, 0);
    if (size <= 0)
        errx(1, "the server closed a connection");
    GString *input = g_string_append_len(connection->input, bytes, size);
    size_t used = 0;
    for (size_t taken = 1; taken > 0 && used < input->len; used += taken)
        taken = protocol->read_message(connection, input->str + used, input->len - used);
    if (used > 0)
        g_string_erase(input, 0, used);
}

void load_answered(struct connection *connection, bool was_accepted)
{
    int64_t latency_ns = now_ns() - connection->due_ns;
    g_array_append_val(latencies_ns, latency_ns);
    *(was_accepted ? &accepted : &refused) += 1;
    g_queue_push_tail(&idle, connection);
}

void load_run_job(void)
{
    if (work_us)
        work_for(work_us);
}

void load_completed(void)
{
    completed++;
}

static void *run_worker(void *connection)
{
    for (;;) {
        read_input(connection);
        send_output(connection);
    }
    return NULL;
}

static void open_connection(struct connection *connection, void (*start_worker)(GString *output))
{
    struct sockaddr_in place = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&place, sizeof place) < 0)
        err(1, "cannot connect to port %d", port);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    *connection = (struct connection){.fd = fd, .input = g_string_new(""), .output = g_string_new("")};
    if (start_worker)
        start_worker(connection->output);
    else
        g_queue_push_tail(&idle, connection);
    send_output(connection);
    if (start_worker && work_us)
        g_thread_unref(g_thread_new("worker", run_worker, connection));
    else
        watch(connection, EPOLL_CTL_ADD);
}

/* Returns how long until the next request is due, or -1 if only an answer can bring one. */
static int64_t send_due_requests(void)
{
    while (requested < count && idle.length > 0) {
        int64_t now = now_ns();
        int64_t due_ns = rate > 0 ? began_ns + (int64_t)((double)requested * NS_PER_S / rate) : now;
        if ((double)(due_ns - began_ns) >= seconds * NS_PER_S) {
            count = requested;
            break;
        }
        if (due_ns > now)
            return due_ns - now;
        struct connection *connection = g_queue_pop_head(&idle);
        connection->due_ns = due_ns;
        protocol->write_request(connection->output, &shape, first_number + requested++ % distinct);
        send_output(connection);
    }
    return -1;
}

static void run(void)
{
    int64_t wait_ns = send_due_requests();
    while (accepted + refused < count || (protocol->start_worker && completed < accepted)) {
        if (work_us && accepted + refused == count)
            wait_ns = COMPLETION_POLL_NS;
        struct epoll_event events[128];
        struct timespec timeout = {wait_ns < 0 ? PATIENCE_S : wait_ns / NS_PER_S, MAX(wait_ns, 0) % NS_PER_S};
        int ready = epoll_pwait2(epoll_fd, events, G_N_ELEMENTS(events), &timeout, NULL);
        if (ready == 0 && wait_ns < 0)
            errx(1, "no answer for %d s", PATIENCE_S);
        for (int i = 0; i < ready; i++) {
            if (events[i].events & ~EPOLLOUT)
                read_input(events[i].data.ptr);
            send_output(events[i].data.ptr);
            send_due_requests();
        }
        wait_ns = send_due_requests();
    }
}

static GString *make_body(void)
{
    g_autofree char *payload = text ? g_strdup(text) : g_strnfill(payload_bytes, 'x');
    GString *body = g_string_new(payload);
    if (work_us) {
        g_string_printf(body, "%d%s", work_us, payload);
        g_string_truncate(body, payload_bytes);
    }
    for (int i = 1; i < lines; i++)
        g_string_append_printf(body, "\n%s", payload);
    return body;
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static double latency_ms(double quantile)
{
    return (double)g_array_index(latencies_ns, int64_t, (size_t)(quantile * (latencies_ns->len - 1))) / 1e6;
}

int main(int argc, char **argv)
{
    GError *error = NULL;
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error))
        errx(2, "%s", error->message);
    if (port < 1 || connections < 1 || count < 1 || distinct < 1 || seconds < 0.001 || payload_bytes < 0)
        errx(2, "--port is needed, and numbers must be positive: see --help");
    protocol = protocol_named(protocol_name);
    shape.body = make_body();
    latencies_ns = g_array_new(false, false, sizeof(int64_t));
    epoll_fd = epoll_create1(0);
    /* The default slack of 50 µs would count as the server's latency. */
    prctl(PR_SET_TIMERSLACK, 1);

    int total = connections + (protocol->start_worker ? WORKERS : 0);
    static struct connection *all; /* workers' threads use it until the process ends */
    all = g_new(struct connection, total);
    for (int i = 0; i < total; i++)
        open_connection(&all[i], i < connections ? NULL : protocol->start_worker);
    began_ns = now_ns();
    run();
    int64_t ended_ns = now_ns();

    g_array_sort(latencies_ns, ascending);
    printf("{\"began\":%.6f,\"ended\":%.6f,\"accepted\":%" G_GINT64_FORMAT ",\"refused\":%" G_GINT64_FORMAT
           ",\"p50_ms\":%.4f,\"p99_ms\":%.4f,\"max_ms\":%.4f}\n",
           (double)began_ns / NS_PER_S, (double)ended_ns / NS_PER_S, accepted * MAX(lines, 1), refused,
           latency_ms(0.5), latency_ms(0.99), latency_ms(1));
    return 0;
}
