/* Just enough of each protocol. A worker reports one job and asks for the next in a single write. */
#include "load.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

static void append_number(GString *output, int64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    do
        digits[--start] = (char)('0' + number % 10);
    while (number /= 10);
    g_string_append_len(output, digits + start, sizeof digits - start);
}

static void append_numbered(GString *output, const char *pattern, int64_t number)
{
    const char *mark = strchrnul(pattern, '#');
    g_string_append_len(output, pattern, mark - pattern);
    if (*mark) {
        append_number(output, number);
        g_string_append(output, mark + 1);
    }
}

static void http_request(GString *output, const struct request_shape *shape, int64_t number)
{
    g_string_append(output, shape->method);
    g_string_append_c(output, ' ');
    append_numbered(output, shape->target, number);
    g_string_append(output, " HTTP/1.1\r\nHost: localhost\r\nContent-Length: ");
    append_number(output, shape->body->len);
    if (shape->header) {
        g_string_append(output, "\r\n");
        append_numbered(output, shape->header, number);
    }
    g_string_append(output, "\r\n\r\n");
    g_string_append_len(output, shape->body->str, shape->body->len);
}

static size_t http_message(struct connection *connection, const char *bytes, size_t size)
{
    static const char field[] = "\r\nContent-Length:";
    const char *blank = strstr(bytes, "\r\n\r\n");
    if (!blank)
        return 0;
    const char *length = strstr(bytes, field);
    if (!length || length > blank)
        errx(1, "an answer has no Content-Length: %.600s", bytes);
    size_t whole = blank + 4 - bytes + strtoul(length + strlen(field), NULL, 10);
    if (size < whole)
        return 0;
    long status = strtol(bytes + strlen("HTTP/1.1"), NULL, 10);
    if ((status < 200 || status > 202) && status != 429)
        errx(1, "unexpected answer: %.600s", bytes);
    load_answered(connection, status != 429);
    return whole;
}

static void beanstalkd_request(GString *output, const struct request_shape *shape, int64_t number)
{
    (void)number;
    g_string_append(output, "put 0 0 600 ");
    append_number(output, shape->body->len);
    g_string_append(output, "\r\n");
    g_string_append_len(output, shape->body->str, shape->body->len);
    g_string_append(output, "\r\n");
}

static void beanstalkd_reserve(GString *output)
{
    g_string_append(output, "reserve\r\n");
}

static size_t beanstalkd_message(struct connection *connection, const char *bytes, size_t size)
{
    const char *end = strchr(bytes, '\n');
    if (!end)
        return 0;
    size_t whole = end + 1 - bytes;
    if (g_str_has_prefix(bytes, "INSERTED")) {
        load_answered(connection, true);
    } else if (g_str_has_prefix(bytes, "DELETED")) {
        load_completed();
    } else if (g_str_has_prefix(bytes, "RESERVED")) {
        char *rest;
        int64_t id = strtoll(bytes + strlen("RESERVED"), &rest, 10);
        whole += strtoul(rest, NULL, 10) + 2;
        if (size < whole)
            return 0;
        load_run_job();
        append_numbered(connection->output, "delete #\r\nreserve\r\n", id);
    } else {
        errx(1, "unexpected answer: %.100s", bytes);
    }
    return whole;
}

enum gearman_type {
    CAN_DO = 1,
    PRE_SLEEP = 4,
    NOOP = 6,
    JOB_CREATED = 8,
    GRAB_JOB = 9,
    NO_JOB = 10,
    JOB_ASSIGN = 11,
    WORK_COMPLETE = 13,
    SUBMIT_JOB_BG = 18,
};

struct gearman_head {
    char magic[4];
    uint32_t type;
    uint32_t size;
};

static void gearman_begin(GString *output, enum gearman_type type, size_t size)
{
    struct gearman_head head = {{0, 'R', 'E', 'Q'}, GUINT32_TO_BE(type), GUINT32_TO_BE(size)};
    g_string_append_len(output, (const char *)&head, sizeof head);
}

static void gearman_request(GString *output, const struct request_shape *shape, int64_t number)
{
    (void)number;
    static const char function_and_no_unique_id[] = "noop\0";
    gearman_begin(output, SUBMIT_JOB_BG, sizeof function_and_no_unique_id + shape->body->len);
    g_string_append_len(output, function_and_no_unique_id, sizeof function_and_no_unique_id);
    g_string_append_len(output, shape->body->str, shape->body->len);
}

static void gearman_enrol(GString *output)
{
    gearman_begin(output, CAN_DO, strlen("noop"));
    g_string_append(output, "noop");
    gearman_begin(output, GRAB_JOB, 0);
}

static size_t gearman_message(struct connection *connection, const char *bytes, size_t size)
{
    struct gearman_head head;
    if (size < sizeof head)
        return 0;
    memcpy(&head, bytes, sizeof head);
    size_t whole = sizeof head + GUINT32_FROM_BE(head.size);
    if (size < whole)
        return 0;
    /* WORK_COMPLETE has no answer of its own: the answer to the next request shows that it was read. */
    if (connection->holds_job)
        load_completed();
    uint32_t type = GUINT32_FROM_BE(head.type);
    connection->holds_job = type == JOB_ASSIGN;
    const char *handle = bytes + sizeof head;
    if (type == JOB_CREATED) {
        load_answered(connection, true);
    } else if (type == JOB_ASSIGN) {
        load_run_job();
        gearman_begin(connection->output, WORK_COMPLETE, strlen(handle) + 1);
        g_string_append_len(connection->output, handle, strlen(handle) + 1);
        gearman_begin(connection->output, GRAB_JOB, 0);
    } else if (type == NO_JOB || type == NOOP) {
        gearman_begin(connection->output, type == NOOP ? GRAB_JOB : PRE_SLEEP, 0);
    } else {
        errx(1, "unexpected packet of type %u", type);
    }
    return whole;
}

const struct protocol *protocol_named(const char *name)
{
    static const struct protocol protocols[] = {
        {"http", http_request, NULL, http_message},
        {"beanstalkd", beanstalkd_request, beanstalkd_reserve, beanstalkd_message},
        {"gearman", gearman_request, gearman_enrol, gearman_message},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++)
        if (strcmp(name, protocols[i].name) == 0)
            return &protocols[i];
    errx(2, "the protocol must be http, beanstalkd or gearman");
}
