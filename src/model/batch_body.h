/* The tasks that a batch's body asks for. Reading touches nothing shared, so any thread may do it. */
#pragma once

#include "model/record.h"

/* One task's payload. */
struct span {
    const char *data;
    size_t size;
};

/* Neighbouring tasks with the same options. A batch of plain lines has one slice. */
struct batch_slice {
    struct record record; /* their pattern, with no payload. It borrows all that it points to */
    size_t first, count;  /* among the batch's tasks */
    size_t line_number;   /* of the first; 0 in a batch of plain lines */
    bool lifts_timeout;   /* timeout=0 */
};

#define FOR_SLICES(each, array)                                                               \
    for (struct batch_slice *each = (void *)(array)->data, *each##_end = each + (array)->len; \
         each < each##_end; each++)

struct batch_body {
    GArray *payloads; /* struct span, at rising addresses */
    GArray *slices;   /* struct batch_slice */
    GArray *parents;  /* uint64_t: all that its tasks run after, or NULL */

    /* What those borrow. */
    struct record *defaults; /* its payload is the body as it was sent */
    char *decoded;
    GPtrArray *id_lists;
};

struct batch_limits {
    size_t tasks;
    size_t payload_bytes;
};

struct submission;

/* Both take the submission's payload as the body. They copy what they need of it, except its names. */
struct batch_body *batch_body_read_lines(const struct submission *submission, struct batch_limits limits,
                                         GError **error);
struct batch_body *batch_body_read_json(const struct submission *submission, struct batch_limits limits,
                                        GError **error);
/* A task with these options for each of `payloads` (GBytes), of which there is at least one. */
struct batch_body *batch_body_of_payloads(const struct record *options, const GPtrArray *payloads);
/* Takes NULL. */
void batch_body_free(struct batch_body *body);

/* The number of the first line whose task runs after this id. */
size_t batch_body_find_parent(const struct batch_body *body, uint64_t id);
bool payload_check_size(size_t size, size_t limit, GError **error);
