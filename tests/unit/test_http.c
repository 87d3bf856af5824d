/* The server alone, with routes of the test's own, for what the daemon's routes cannot be made to do at will.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib/gstdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/loop.h"
#include "config/load.h"
#include "http/access.h"
#include "http/connection.h"
#include "http/server.h"

#define PATIENCE_US (INT64_C(30) * G_USEC_PER_SEC)
#define RUN_UNTIL(condition) \
    while (!(condition))     \
    assert_true(loop_turn(PATIENCE_US))

static struct config *config;
static struct http_request *parked;
static int client;
static size_t reserved;
static bool hurried, closed, hidden;

static void show_parts(struct http_request *request)
{
    const char *part = http_path_part(request, 0);
    g_autofree char *text = g_strdup_printf("<%s|%s>", http_prefix(request), part ? part : "literal");
    http_reply(request, 200, "text/plain", text, strlen(text));
}

static void on_hurry(UNUSED void *context)
{
    hurried = true;
}

static void park(struct http_request *request)
{
    assert_true(http_begin_long_poll(request, on_hurry, NULL, NULL));
    parked = request;
}

static void reset_and_park(struct http_request *request)
{
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(client);
    park(request);
}

static bool is_exposed(UNUSED const struct route *route)
{
    return !hidden;
}

static const struct route routes[] = {
    {"GET", "/things/{name}", FOR_ADMINS, show_parts, .summary = "A thing"},
    {"POST", "/things/all", FOR_ADMINS, show_parts, .summary = "All things", .unlogged = true},
    {"POST", "/park", FOR_ADMINS, park, "Waits", .body = BODY_PAYLOAD, .unlogged = true},
    {"POST", "/reset", FOR_ADMINS, reset_and_park, .summary = "Waits for a client that has gone"},
};
static struct route_table table = {
    .routes = routes, .count = G_N_ELEMENTS(routes), .private_prefix = "/own", .is_exposed = is_exposed};

static bool reserve(size_t bytes, UNUSED GError **error)
{
    reserved += bytes;
    return true;
}

static void release(size_t bytes)
{
    reserved -= bytes;
}

static int start(UNUSED void **state)
{
    g_autofree char *folder = g_dir_make_tmp("taskd-http-XXXXXX", NULL);
    g_autofree char *file = g_build_filename(folder, "pools.yml", NULL);
    assert_true(g_file_set_contents(file, "server.port: 0\n", -1, NULL));
    g_autofree char *argument = g_strconcat("--config=", file, NULL);
    config = config_load((char *[]){argument, NULL}, (char *[]){NULL}, NULL);
    g_remove(file);
    g_remove(folder);

    table.prefix = NULL;
    hurried = closed = hidden = false;
    parked = NULL;
    loop_open();
    http_add_routes(&table);
    assert_true(http_bind(&config->settings->server, NULL));
    assert_true(http_serve(config->settings, &(struct http_budget){reserve, release}, NULL));
    return 0;
}

static int stop(UNUSED void **state)
{
    http_free();
    http_remove_routes(&table);
    loop_turn(0);
    loop_close();
    config_unref(config);
    assert_int_equal(reserved, 0);
    return 0;
}

static int send_text(const char *text)
{
    struct sockaddr_in place = {.sin_family = AF_INET,
                                .sin_port = htons(g_ascii_strtoull(strrchr(http_url(), ':') + 1, NULL, 10)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&place, sizeof place), 0);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    return fd;
}

static int send_request(const char *line, const char *headers)
{
    g_autofree char *text =
        g_strdup_printf("%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n%s\r\n", line, headers);
    return send_text(text);
}

/* All that comes before the server closes the connection. */
static const char *receive(int fd)
{
    static char text[4096];
    size_t length = 0;
    for (ssize_t size; (size = recv(fd, text + length, sizeof text - 1 - length, MSG_DONTWAIT));)
        if (size > 0)
            length += (size_t)size;
        else
            assert_true(loop_turn(PATIENCE_US));
    text[length] = '\0';
    close(fd);
    return text;
}

static void expect(const char *line, const char *headers, const char *wanted)
{
    const char *reply = receive(send_request(line, headers));
    if (!strstr(reply, wanted))
        fail_msg("%s gave %s", line, reply);
}

static void a_literal_segment_beats_a_name(UNUSED void **state)
{
    expect("GET /things/one", "", "<|one>");
    expect("POST /things/all", "", "<|literal>");
    expect("GET /things/all", "", "Allow: POST, OPTIONS");
    expect("GET /things/a%2Fb%3F", "", "<|a/b?>");
    expect("GET /things/", "", "404 Not Found");
    expect("GET /things/one/two", "", "404 Not Found");
}

static void a_prefix_can_move_and_the_private_credential_keeps_its_own(UNUSED void **state)
{
    g_autofree char *credential = g_strdup_printf("Authorization: Bearer %s\r\n", http_private_token());
    table.prefix = "/a/b";
    expect("GET /a/b/things/x", "", "</a/b|x>");
    expect("GET /things/x", "", "404 Not Found");
    expect("GET /own/things/x", "", "404 Not Found");
    hidden = true;
    expect("GET /a/b/things/x", "", "404 Not Found");
    expect("GET /own/things/x", credential, "</own|x>");
}

static void an_unsettled_outcome_closes_the_connection_unanswered(UNUSED void **state)
{
    int fd = send_request("POST /park", "");
    RUN_UNTIL(parked);
    g_autoptr(GError) error = NULL;
    error_set(&error, ERROR_UNSETTLED, "unknown");
    http_reply_error(parked, error);
    assert_string_equal(receive(fd), "");
}

static void a_wait_is_hurried_when_its_client_goes(UNUSED void **state)
{
    int fd = send_request("POST /park", "");
    RUN_UNTIL(parked);
    close(fd);
    RUN_UNTIL(hurried);
    assert_string_equal(http_route(parked)->path, "/park");
    http_reply_empty(parked, 204);
}

static void on_closed(void)
{
    closed = true;
}

static void a_request_outlives_a_connection_that_was_reset(UNUSED void **state)
{
    client = send_request("POST /reset", "Accept: text/plain\r\n");
    RUN_UNTIL(hurried);
    assert_null(http_header(parked, "Accept"));
    http_close(on_closed);
    while (loop_turn(0))
        ;
    assert_false(closed);
    http_reply_problem(parked, 401, "nobody hears this");
    RUN_UNTIL(closed);
}

static void closing_waits_for_pending_answers_and_sends_them(UNUSED void **state)
{
    int fd = send_request("POST /park", "");
    RUN_UNTIL(parked);
    http_close(on_closed);
    while (loop_turn(0))
        ;
    assert_true(hurried);
    assert_false(closed);
    http_reply(parked, 200, "text/plain", "late", 4);
    RUN_UNTIL(closed);
    http_free();
    assert_true(g_str_has_suffix(receive(fd), "late"));
}

static void a_body_is_counted_as_it_comes_and_released_when_its_client_goes(UNUSED void **state)
{
    int fd = send_text("POST /park HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10000000\r\n\r\nhalf");
    RUN_UNTIL(reserved);
    assert_int_equal(reserved, 4);
    close(fd);
    RUN_UNTIL(!reserved);
    assert_null(parked);
}

static void an_idle_connection_outlasts_a_balancers_minute(UNUSED void **state)
{
    int fd = send_text("GET /things/one HTTP/1.1\r\nHost: localhost\r\n\r\n");
    char reply[1024];
    RUN_UNTIL(recv(fd, reply, sizeof reply, MSG_DONTWAIT) > 0);
    while (loop_turn(0))
        ;
    connections_expire(clock_steady_us() + INT64_C(65) * G_USEC_PER_SEC);
    assert_int_equal(recv(fd, reply, sizeof reply, MSG_DONTWAIT), -1);
    connections_expire(clock_steady_us() + INT64_C(75) * G_USEC_PER_SEC);
    assert_string_equal(receive(fd), "");
}

static int send_packed_zeros(size_t size)
{
    g_autofree unsigned char *zeros = g_malloc0(size);
    static unsigned char packed[32768];
    z_stream stream = {.next_in = zeros, .avail_in = size, .next_out = packed, .avail_out = sizeof packed};
    assert_int_equal(deflateInit2(&stream, 9, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    g_autofree char *headers =
        g_strdup_printf("Content-Encoding: gzip\r\nContent-Length: %lu\r\n", stream.total_out);
    int fd = send_request("POST /park", headers);
    assert_int_equal(write(fd, packed, stream.total_out), stream.total_out);
    return fd;
}

static void others_are_answered_while_a_body_is_unpacked(UNUSED void **state)
{
    int fd = send_packed_zeros(15 << 20);
    RUN_UNTIL(reserved > 100000);
    expect("GET /things/one", "", "<|one>");
    assert_null(parked);
    RUN_UNTIL(parked);
    g_autoptr(GBytes) body = http_take_body(parked);
    assert_int_equal(g_bytes_get_size(body), 15 << 20);
    http_reply_empty(parked, 204);
    assert_non_null(strstr(receive(fd), "204 No Content"));
}

/* No packet is sent: the peers are made up. */
static unsigned audiences_of(const char *ip, const char *host)
{
    struct address address = {0}, local = {0};
    struct identity identity;
    assert_true(address_parse(ip, &address) && address_parse("192.0.2.1", &local));
    struct peer peer = peer_identify(address, local);
    assert_true(access_identify(&(struct head){.host = host}, &peer, &identity, NULL));
    return identity.caller.audiences;
}

static void another_machine_gets_health_and_pages_only(UNUSED void **state)
{
    const unsigned visitor = 1U << FOR_ANYONE | 1U << FOR_VISITORS;
    assert_int_equal(audiences_of("192.0.2.7", "192.0.2.1:8080"), visitor);
    assert_int_equal(audiences_of("2001:db8::7", "localhost"), visitor);
    assert_int_equal(audiences_of("192.0.2.7", "192.0.2.9"), 1U << FOR_ANYONE);
}

static void a_local_socket_that_the_kernel_cannot_find_is_not_root(UNUSED void **state)
{
    assert_int_equal(audiences_of("127.0.0.1", "localhost"),
                     1U << FOR_ANYONE | 1U << FOR_VISITORS | 1U << FOR_MONITORS);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)
    const struct CMUnitTest tests[] = {
        TEST(a_literal_segment_beats_a_name),
        TEST(a_prefix_can_move_and_the_private_credential_keeps_its_own),
        TEST(an_unsettled_outcome_closes_the_connection_unanswered),
        TEST(a_wait_is_hurried_when_its_client_goes),
        TEST(a_request_outlives_a_connection_that_was_reset),
        TEST(closing_waits_for_pending_answers_and_sends_them),
        TEST(a_body_is_counted_as_it_comes_and_released_when_its_client_goes),
        TEST(an_idle_connection_outlasts_a_balancers_minute),
        TEST(others_are_answered_while_a_body_is_unpacked),
        TEST(another_machine_gets_health_and_pages_only),
        TEST(a_local_socket_that_the_kernel_cannot_find_is_not_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
