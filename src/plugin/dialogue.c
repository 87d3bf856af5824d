/* A plugin can write anything into a slot at any time, so each value is read once and then checked. */
#include "plugin/dialogue.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/id.h"
#include "base/log.h"
#include "base/units.h"

#define TASK_LOGGER "taskd.task.log"

enum { DEBUG_LINE_MOST = 4096 };

/* Ten years: far from any overflow when it is added to a clock. */
#define RETRY_IN_MAX_MS (INT64_C(3650) * 24 * 3600 * 1000)

/* Memory that another process writes is no ordinary object: the compiler must not read it twice. */
#define READ_ONCE(place) (*(const volatile typeof(place) *)&(place))

GBytes *settings_as_pairs(const GArray *settings)
{
    GString *pairs = g_string_new("");
    for (unsigned i = 0; i < settings->len; i++) {
        const struct setting *setting = &g_array_index(settings, struct setting, i);
        g_string_append_printf(pairs, "%s%c%s%c", setting->name, '\0', setting->value ?: "", '\0');
    }
    return g_string_free_to_bytes(pairs);
}

bool dialogue_open(struct dialogue *dialogue, int fd)
{
    struct slot *slot = mmap(NULL, sizeof *slot, PROT_READ | PROT_WRITE,
                             fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (slot == MAP_FAILED)
        return false;
    slot->twin_bell = slot->daemon_bell = BELL_QUIET;
    *dialogue = (struct dialogue){.slot = slot, .log_lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

struct local_run {
    struct run run;
    struct dialogue *dialogue;
};

static void answer_at_once(struct run *run)
{
    dialogue_answer(CONTAINER_OF(run, struct local_run, run)->dialogue, run->slot->ask);
}

void dialogue_run_here(struct dialogue *dialogue, struct module *module)
{
    struct local_run *local = g_new(struct local_run, 1);
    local->dialogue = dialogue;
    run_open(&local->run, module, dialogue->slot, answer_at_once);
    dialogue->run = &local->run;
}

void dialogue_close(struct dialogue *dialogue)
{
    if (dialogue->run)
        run_close(dialogue->run);
    if (dialogue->slot)
        munmap(dialogue->slot, sizeof *dialogue->slot);
    g_clear_pointer(&dialogue->run, g_free);
    dialogue->slot = NULL;
}

static const char *read_piece(struct dialogue *dialogue, enum piece piece, size_t *size)
{
    const struct plugin_call *call = dialogue->now.call;
    if (piece == PIECE_TYPE || piece == PIECE_CONTEXT || piece == PIECE_KEY) {
        const char *text = (piece == PIECE_TYPE  ? call->type
                            : piece == PIECE_KEY ? call->key
                                                 : call->context)
                               ?: "";
        *size = strlen(text);
        return text;
    }
    if (piece == PIECE_SETTINGS && !dialogue->now.settings)
        dialogue->now.settings = settings_as_pairs(call->type_settings->settings);
    GBytes *bytes = piece == PIECE_PAYLOAD    ? call->payload
                    : piece == PIECE_SETTINGS ? dialogue->now.settings
                                              : dialogue->now.reply;
    *size = 0;
    return (bytes ? g_bytes_get_data(bytes, size) : NULL) ?: "";
}

void dialogue_post(struct dialogue *dialogue, struct plugin_call *call, const struct destination *destination)
{
    struct slot *slot = dialogue->slot;
    dialogue->now.call = call;
    dialogue->now.log.limit = call->limits->log_bytes;
    dialogue->now.debugs = !dialogue->follow_log && log_enabled(TASK_LOGGER, LEVEL_DEBUG);

    struct request request = {
        .handler = destination->handler,
        .attempt = call->attempt,
        .timeout_ms = call->timeout_ms,
        .kill_after_ms = call->type_settings->kill_after_ms,
        .result_limit = call->limits->result_bytes,
        .memory_limit = destination->memory_limit,
        .settings_stamp = destination->settings_stamp,
        .has_settings = call->type_settings->settings->len > 0,
        .measures_cpu = call->measures_cpu,
        .follows_log = dialogue->follow_log || dialogue->now.debugs,
    };
    id_format(call->id, request.id);
    size_t used = 0;
    for (enum piece piece = 0; piece < PIECE_SETTINGS; piece++) {
        size_t size;
        const char *bytes = read_piece(dialogue, piece, &size);
        bool fits = size < SLOT_INPUT_SIZE - used;
        request.inputs[piece].size = size;
        request.inputs[piece].offset = fits ? used : NOT_IN_SLOT;
        if (fits) {
            *(char *)mempcpy(slot->input + used, bytes, size) = '\0';
            used += size + 1;
        }
    }
    slot->request = request;
    atomic_store_explicit(&slot->cancelled, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->crashed, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->result_size, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->log_size, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->progress, -1, memory_order_relaxed);
    atomic_store_explicit(&slot->phase, PHASE_POSTED, memory_order_release);
}

const char *dialogue_context(const struct dialogue *dialogue)
{
    return dialogue->now.context ?: dialogue->now.call->context;
}

static void debug_line(struct dialogue *dialogue, GString *line)
{
    const struct plugin_call *call = dialogue->now.call;
    char id[ID_TEXT_SIZE];
    g_autofree char *text = g_utf8_make_valid(line->str, line->len);
    g_autofree char *context = g_strdup_printf("task=%s\ntype=%s\n%s", id_format(call->id, id), call->type,
                                               dialogue_context(dialogue) ?: "");
    log_write(TASK_LOGGER, LEVEL_DEBUG, context, "%s", text);
    g_string_truncate(line, 0);
}

/* A flood reaches the daemon's log only as far as the task's own limit. */
static void debug_log(struct dialogue *dialogue, const char *bytes, size_t size)
{
    GString *line = dialogue->now.unfinished_line ?: (dialogue->now.unfinished_line = g_string_new(""));
    const struct task_log *log = &dialogue->now.log;
    size_t room = log->limit - MIN(log->total, log->limit);
    for (size_t i = 0; i < MIN(size, room); i++) {
        if (bytes[i] != '\n')
            g_string_append_c(line, bytes[i]);
        if (bytes[i] == '\n' || line->len == DEBUG_LINE_MOST)
            debug_line(dialogue, line);
    }
}

static bool take_log(struct dialogue *dialogue)
{
    struct slot *slot = dialogue->slot;
    uint32_t size = slot->log_size;
    if (size == 0 || size > SLOT_LOG_SIZE)
        return size == 0;
    if (dialogue->follow_log)
        dialogue->follow_log(slot->log, size);
    if (dialogue->now.debugs)
        debug_log(dialogue, slot->log, size);
    pthread_mutex_lock(&dialogue->log_lock);
    task_log_append(&dialogue->now.log, slot->log, size);
    slot->log_size = 0;
    pthread_mutex_unlock(&dialogue->log_lock);
    return true;
}

static bool take_result(struct dialogue *dialogue)
{
    uint32_t size = atomic_exchange(&dialogue->slot->result_size, 0);
    GString *result = dialogue->now.result ?: (dialogue->now.result = g_string_new(""));
    if (size > SLOT_WINDOW_SIZE || result->len + size > (size_t)dialogue->now.call->limits->result_bytes)
        return false;
    g_string_append_len(result, dialogue->slot->result, size);
    dialogue->now.bytes_moved += size;
    return true;
}

static bool hand_out(struct dialogue *dialogue, uint32_t piece, uint64_t offset)
{
    size_t size = 0;
    const char *bytes = piece < PIECE_COUNT ? read_piece(dialogue, piece, &size) : NULL;
    if (!bytes || offset > size)
        return false;
    size_t part = MIN(size - offset, SLOT_WINDOW_SIZE);
    memcpy(dialogue->slot->window, bytes + offset, part);
    dialogue->slot->answer = size;
    dialogue->now.bytes_moved += part;
    return true;
}

static bool change_context(struct dialogue *dialogue, uint64_t size)
{
    if (size > CONTEXT_MOST_BYTES)
        return false;
    g_autofree char *context = g_strndup(dialogue->slot->window, size);
    bool valid = g_utf8_validate(context, -1, NULL);
    if (valid) {
        g_free(dialogue->now.context);
        dialogue->now.context = g_steal_pointer(&context);
    }
    dialogue->slot->answer = valid;
    return true;
}

static bool change_reason(struct dialogue *dialogue, uint64_t size)
{
    if (size > REASON_MAX_BYTES)
        return false;
    g_autofree char *copy = g_strndup(dialogue->slot->window, size);
    char *reason = *copy ? g_utf8_make_valid(copy, -1) : NULL;
    if (reason && dialogue->follow_log) {
        g_autofree char *line = g_strdup_printf("taskd: %s\n", reason);
        dialogue->follow_log(line, strlen(line));
    }
    pthread_mutex_lock(&dialogue->log_lock);
    g_free(dialogue->now.reason);
    dialogue->now.reason = reason;
    pthread_mutex_unlock(&dialogue->log_lock);
    return true;
}

bool dialogue_answer(struct dialogue *dialogue, uint32_t ask)
{
    struct question question = READ_ONCE(dialogue->slot->question);
    switch (ask) {
    case ASK_FETCH:
        return hand_out(dialogue, question.piece, question.number);
    case ASK_UPLOAD:
        return dialogue_take_upload(dialogue, question.number);
    case ASK_FLUSH_RESULT:
        return take_result(dialogue);
    case ASK_FLUSH_LOG:
        return take_log(dialogue);
    case ASK_REASON:
        return change_reason(dialogue, question.number);
    case ASK_CONTEXT:
        return change_context(dialogue, question.number);
    case ASK_SUBMIT:
        return dialogue_submit_child(dialogue, &question);
    case ASK_AWAIT:
        return dialogue_await_child(dialogue, question.number);
    default:
        return false;
    }
}

static char *read_error(const struct slot *slot, size_t most)
{
    g_autofree char *copy = g_strndup(slot->error, MIN(most, SLOT_ERROR_SIZE));
    return g_utf8_make_valid(copy, -1);
}

static bool gather_result(struct dialogue *dialogue)
{
    struct plugin_call *call = dialogue->now.call;
    if (dialogue->now.result) {
        if (!take_result(dialogue))
            return false;
        size_t size = dialogue->now.result->len;
        char *bytes = g_string_free(g_steal_pointer(&dialogue->now.result), false);
        call->result = size ? g_bytes_new_take(g_realloc(bytes, size), size) : (g_free(bytes), NULL);
        return true;
    }
    uint32_t size = dialogue->slot->result_size;
    if (size > MIN(SLOT_WINDOW_SIZE, call->limits->result_bytes))
        return false;
    call->result = size ? g_bytes_new(dialogue->slot->result, size) : NULL;
    return true;
}

bool dialogue_read_outcome(struct dialogue *dialogue, enum call_result *result)
{
    struct plugin_call *call = dialogue->now.call;
    struct outcome outcome = READ_ONCE(dialogue->slot->outcome);
    if (outcome.error_size > SLOT_ERROR_SIZE || outcome.cpu_us < 0 ||
        dialogue->slot->log_size > SLOT_LOG_SIZE)
        return false;
    call->cpu_us = outcome.cpu_us;
    call->brief = outcome.brief;
    call->has_exit_code = outcome.has_exit_code;
    call->exit_code = outcome.exit_code;
    *result = outcome.status == TASKD_GAVE_UP ? CALL_GAVE_UP
              : outcome.timed_out             ? CALL_TIMED_OUT
                                              : CALL_FAILED;
    if (outcome.status != TASKD_OK && outcome.status != TASKD_GAVE_UP)
        call->retry_in_ms = CLAMP(outcome.retry_in_ms, 0, RETRY_IN_MAX_MS);
    if (outcome.overflowed) {
        g_autofree char *limit = size_format(call->limits->result_bytes);
        call->error =
            g_strdup_printf("the result is over %s; return less, or raise taskd.limits.result-size", limit);
    } else if (outcome.status == TASKD_OK) {
        *result = CALL_SUCCEEDED;
        call->complete = outcome.complete;
        return gather_result(dialogue);
    } else if (outcome.error_size > 0) {
        call->error = read_error(dialogue->slot, outcome.error_size);
    } else {
        call->error = g_strdup_printf("the handler returned %" PRId32 " without saying why", outcome.status);
    }
    return true;
}

char *dialogue_read_crash(const struct dialogue *dialogue)
{
    return dialogue->slot->crashed ? read_error(dialogue->slot, SLOT_ERROR_SIZE) : NULL;
}

void dialogue_keep_log(struct dialogue *dialogue)
{
    take_log(dialogue);
    if (dialogue->now.unfinished_line && dialogue->now.unfinished_line->len)
        debug_line(dialogue, dialogue->now.unfinished_line);
    dialogue->now.call->log = task_log_read(&dialogue->now.log, "", 0);

    /* Thousands of threads that each once moved much would otherwise all keep their windows in memory. */
    if (dialogue->now.bytes_moved > (size_t)4 * SLOT_WINDOW_SIZE) {
        size_t page = getpagesize();
        madvise((char *)dialogue->slot + page, sizeof *dialogue->slot / page * page - page,
                dialogue->run ? MADV_DONTNEED : MADV_REMOVE);
    }
}

void dialogue_clear(struct dialogue *dialogue)
{
    GString *texts[] = {dialogue->now.unfinished_line, dialogue->now.result, dialogue->now.upload};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (texts[i])
            g_string_free(texts[i], true);
    task_log_clear(&dialogue->now.log);
    g_clear_pointer(&dialogue->now.reason, g_free);
    g_clear_pointer(&dialogue->now.context, g_free);
    g_clear_pointer(&dialogue->now.settings, g_bytes_unref);
    g_clear_pointer(&dialogue->now.reply, g_bytes_unref);
    g_clear_pointer(&dialogue->now.children, g_array_unref);
    memset(&dialogue->now, 0, sizeof dialogue->now);
}

GBytes *dialogue_read_log(struct dialogue *dialogue)
{
    pthread_mutex_lock(&dialogue->log_lock);
    uint32_t size = dialogue->slot->log_size;
    GBytes *log = task_log_read(&dialogue->now.log, dialogue->slot->log, size > SLOT_LOG_SIZE ? 0 : size);
    pthread_mutex_unlock(&dialogue->log_lock);
    return log;
}

char *dialogue_read_reason(struct dialogue *dialogue)
{
    pthread_mutex_lock(&dialogue->log_lock);
    char *reason = g_strdup(dialogue->now.reason);
    pthread_mutex_unlock(&dialogue->log_lock);
    return reason;
}

bool dialogue_read_progress(const struct dialogue *dialogue, double *fraction)
{
    double reported = atomic_load_explicit(&dialogue->slot->progress, memory_order_relaxed);
    bool valid = reported >= 0 && reported <= 1;
    if (valid)
        *fraction = reported;
    return valid;
}
