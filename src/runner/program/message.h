/* The messages of docs/protocol.md: "VERB SIZE FIELDS\n" and a body. All that arrives is input. */
#pragma once

#include <cjson/cJSON.h>
#include <sys/types.h>

#include "base/base.h"

enum { PROTOCOL_VERSION = 1, MESSAGE_LINE_MAX = 1 << 20 };

/* Valid until the reader is used again. */
struct program_message {
    char verb[16];
    cJSON *fields; /* NULL if there are none */
    bool has_nul;  /* in a string among the fields, which cJSON has cut short there */
    size_t size;
    const char *body;
    size_t kept; /* of the body: less than `size` if the rest was skipped */
};

/* Zero it. */
struct message_reader {
    char *bytes;
    size_t start, end, capacity;
    bool has_line; /* of `message`, whose body is still coming */
    size_t skipped;
    struct program_message message;
};

/* What the kernel adds to the first bytes on a connection. */
struct sender {
    pid_t pid;
    int fd; /* start with -1 */
};

/* One read that does not block, with the result of recv. `sender` may be NULL. */
ssize_t reader_fill(struct message_reader *reader, int fd, struct sender *sender);
void reader_append(struct message_reader *reader, const char *bytes, size_t size);
/* NULL if more must be read first, or, with an error that quotes them, if the bytes are no message. */
const struct program_message *reader_next(struct message_reader *reader, size_t body_max, GError **error);
/* Whether bytes have come beyond the last message. */
bool reader_has_more(const struct message_reader *reader);
/* Gives back what a large message took. */
void reader_trim(struct message_reader *reader);
void reader_clear(struct message_reader *reader);

static inline bool message_is(const struct program_message *message, const char *verb)
{
    return strcmp(message->verb, verb) == 0;
}

/* NULL if it is absent or null. */
const cJSON *message_field(const struct program_message *message, const char *name);
/* False unless it is there, and a whole number. */
bool message_integer(const struct program_message *message, const char *name, int64_t *number);
bool message_flag(const struct program_message *message, const char *name);
/* At most `size_max` bytes of the body, as UTF-8. */
char *message_text(const struct program_message *message, size_t size_max);
/* A string, number or boolean as the configuration or a query would spell it; NULL for anything else. */
char *scalar_text(const cJSON *value);

/* These add to a line of fields. `before` is all up to the value, such as ",\"key\":". */
void line_add_text(GString *line, const char *before, const char *text);
void line_add_settings(GString *line, const char *before, const GArray *settings);
