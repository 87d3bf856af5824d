/*
 * Idempotency-Key. Submissions with one key take turns here. The store remembers the keys of durable tasks,
 * in the commit that inserts them; memory-only ones are kept here. Most keys are new, so a simple submission
 * goes straight to that commit, which conflicts if the key is known. Any other first asks the store.
 */
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "task/core/memory.h"
#include "task/query/lookup.h"
#include "task/service/admission.h"

#define REMEMBERED_OVERHEAD_BYTES 128
#define HASHED_ON_LOOP_BYTES 4096

struct idempotency_guard {
    struct admission *admission;
    struct idempotency own;
    struct idempotency earlier;
    char *quoted_key; /* as it was sent, if that was in quotes: 0.1 stored it so */
    GString *options;
    bool unchecked;
    GError *error;
    struct async_work async;
};

struct remembered {
    struct idempotency idempotency;
    int64_t expires_us;
};

/* Trees, because clients choose the keys. */
static GTree *turns;      /* key -> GQueue of guards; the first is at work */
static GTree *remembered; /* key -> struct remembered */
static GQueue by_age;

static size_t remembered_weight(const struct remembered *entry)
{
    return sizeof *entry + strlen(entry->idempotency.key) + REMEMBERED_OVERHEAD_BYTES;
}

static void forget_expired(struct timer *timer)
{
    struct remembered *oldest;
    while ((oldest = g_queue_peek_head(&by_age)) && oldest->expires_us <= clock_steady_us()) {
        g_tree_remove(remembered, oldest->idempotency.key);
        memory_release(remembered_weight(oldest));
        g_free(oldest->idempotency.key);
        g_free(g_queue_pop_head(&by_age));
    }
    if (oldest)
        timer_start(timer, oldest->expires_us - clock_steady_us() + G_USEC_PER_SEC);
}

static struct timer expiry = {.fire = forget_expired};

static void ask_store(struct async_work *async)
{
    struct idempotency_guard *guard = CONTAINER_OF(async, struct idempotency_guard, async);
    submission_fingerprint(guard->options, guard->admission->record->payload, guard->own.fingerprint);
    if (!guard->earlier.id)
        store_get_idempotency(engine.store, &guard->earlier, &guard->error);
    if (guard->quoted_key && g_error_matches(guard->error, TASKD_ERROR, ERROR_NOT_FOUND)) {
        g_clear_error(&guard->error);
        guard->earlier.key = guard->quoted_key;
        store_get_idempotency(engine.store, &guard->earlier, &guard->error);
    }
}

static void answer_with_first(struct admission *admission, uint64_t id)
{
    struct task_request *request = admission->request;
    enum subject subject = admission->batch ? SUBJECT_BATCH : SUBJECT_TASK;
    admission_free(admission);
    lookup_repeated(id, subject, request);
}

static void store_answered(struct async_work *async)
{
    struct idempotency_guard *guard = CONTAINER_OF(async, struct idempotency_guard, async);
    struct admission *admission = guard->admission;
    g_autoptr(GError) error = g_steal_pointer(&guard->error);
    if (error && error->code != ERROR_NOT_FOUND && admission->durable)
        admission_refuse(admission, g_steal_pointer(&error));
    else if (error)
        submit_check_parents(admission);
    else if (memcmp(guard->own.fingerprint, guard->earlier.fingerprint, FINGERPRINT_SIZE) == 0)
        answer_with_first(admission, guard->earlier.id);
    else
        admission_refuse(admission, g_error_new(TASKD_ERROR, ERROR_MISMATCH,
                                                "this Idempotency-Key came with a different request in the "
                                                "last 24 hours; use a new key for a new task"));
}

static void take_turn(struct idempotency_guard *guard)
{
    const struct remembered *entry = g_tree_lookup(remembered, guard->own.key);
    guard->earlier = entry ? entry->idempotency : (struct idempotency){.key = guard->own.key};
    guard->unchecked = false;
    guard->async = (struct async_work){.work = ask_store, .done = store_answered};
    engine_async_work_start(&guard->async, QUEUE_QUICK);
}

/* Whether admitting a repeat would do nothing that its conflict cannot undo. */
static bool may_skip_check(const struct idempotency_guard *guard)
{
    const struct admission *admission = guard->admission;
    const struct record *record = admission->record;
    if (!admission->durable || admission->batch || record->unique || record->after || guard->quoted_key ||
        g_bytes_get_size(record->payload) > HASHED_ON_LOOP_BYTES || g_tree_lookup(remembered, guard->own.key))
        return false;
    const struct pool *pool = pool_find(record->executor);
    return pool && !pool_can_reject(pool) && !pool->settings.on_rejected;
}

/* The text of a structured field's string (RFC 9651), as which the header is specified; otherwise NULL. */
static char *unquote(const char *text)
{
    if (*text++ != '"')
        return NULL;
    g_autoptr(GString) plain = g_string_new(NULL);
    for (; *text && *text != '"'; text++) {
        if (*text == '\\' && *++text != '"' && *text != '\\')
            return NULL;
        g_string_append_c(plain, *text);
    }
    return strcmp(text, "\"") == 0 ? g_strdup(plain->str) : NULL;
}

void idempotency_check(struct admission *admission, const struct submission *submission)
{
    if (!turns) {
        turns = text_tree_new(g_free, (GDestroyNotify)g_queue_free);
        remembered = text_tree_new(NULL, NULL);
    }
    const struct task_request *request = admission->request;
    struct idempotency_guard *guard = admission->guard = g_new0(struct idempotency_guard, 1);
    guard->admission = admission;
    guard->options = submission_options(submission, admission->batch != NULL);
    const char *owner = request->own_only ? request->owner : "", *sent = submission->idempotency_key;
    g_autofree char *unquoted = unquote(sent);
    guard->own.key = g_strconcat(owner, "\n", unquoted ?: sent, NULL);
    guard->quoted_key = unquoted ? g_strconcat(owner, "\n", sent, NULL) : NULL;

    GQueue *line = g_tree_lookup(turns, guard->own.key);
    if (!line)
        g_tree_insert(turns, g_strdup(guard->own.key), line = g_queue_new());
    g_queue_push_tail(line, guard);
    if (line->length > 1)
        return;
    guard->unchecked = may_skip_check(guard);
    if (!guard->unchecked) {
        take_turn(guard);
        return;
    }
    submission_fingerprint(guard->options, admission->record->payload, guard->own.fingerprint);
    admission_judge(admission);
}

bool idempotency_is_unchecked(const struct idempotency_guard *guard)
{
    return guard->unchecked;
}

void idempotency_recheck(struct admission *admission)
{
    admission->write.count = 0;
    admission->record->id = 0;
    admission->verdict = VERDICT_ADMITTED;
    take_turn(admission->guard);
}

void idempotency_prepare(struct admission *admission, uint64_t id)
{
    admission->guard->own.id = id;
    if (admission->durable)
        write_add(&admission->write, CHANGE_ADD_IDEMPOTENCY)->idempotency = &admission->guard->own;
}

void idempotency_accepted(struct admission *admission)
{
    if (admission->durable)
        return;
    struct remembered *entry = g_new(struct remembered, 1);
    *entry = (struct remembered){admission->guard->own, clock_steady_us() + IDEMPOTENCY_MS * 1000};
    entry->idempotency.key = g_strdup(entry->idempotency.key);
    g_tree_insert(remembered, entry->idempotency.key, entry);
    g_queue_push_tail(&by_age, entry);
    memory_charge(remembered_weight(entry));
    if (by_age.length == 1)
        forget_expired(&expiry);
}

void idempotency_release(struct idempotency_guard *guard)
{
    GQueue *line = g_tree_lookup(turns, guard->own.key);
    g_queue_pop_head(line);
    if (line->length)
        take_turn(g_queue_peek_head(line));
    else
        g_tree_remove(turns, guard->own.key);
    g_free(guard->own.key);
    g_string_free(guard->options, true);
    g_free(guard->quoted_key);
    g_free(guard);
}
