/* Bodies on their way in and out, and the memory that they hold. */
#pragma once

#include "http/route.h"
#include "http/server.h"

struct body {
    char *data;
    size_t size;
    size_t capacity;
    size_t limit;
    size_t declared; /* 0 if it is chunked */
    enum body_kind kind;
};

void bodies_set_budget(const struct http_budget *budget);
void bodies_configure(const struct limit_settings *limits);

/* Refuses at once a declared size that could never be taken. */
bool body_expect(struct body *body, enum body_kind kind, uint64_t declared, GError **error);
bool body_append(struct body *body, const char *data, size_t size, GError **error);
/* A NUL follows the bytes. */
GBytes *body_take(struct body *body);
void body_clear(struct body *body);

/* Counts a large reply until it is sent, so that clients who never read cannot pile them up. */
bool bodies_count_reply(size_t size, GError **error);
void bodies_forget_reply(size_t size);
