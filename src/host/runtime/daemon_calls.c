/* What a handler has to ask the daemon for: large inputs, settings, a change of context, children, steps. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "host/runtime/api.h"

struct kept {
    struct kept *next;
    size_t mapped; /* 0 if it is from malloc */
    alignas(max_align_t) char bytes[];
};

struct taskd_child {
    uint64_t number;
    const char *id;
    bool is_duplicate;
    const char *result; /* once it has succeeded */
    size_t result_size;
};

static void *allocate(struct run *run, size_t size)
{
    /* malloc would hold on to a large block for each thread, long after its task. */
    enum { LARGE = 1024 * 1024 };
    size_t mapped = size < LARGE ? 0 : sizeof(struct kept) + size;
    struct kept *kept =
        mapped ? mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
               : malloc(sizeof *kept + size);
    if (!kept || kept == MAP_FAILED) {
        run->now.out_of_memory = true;
        return NULL;
    }
    kept->mapped = mapped;
    kept->next = run->now.kept;
    run->now.kept = kept;
    return kept->bytes;
}

void run_free_kept(struct run *run)
{
    while (run->now.kept) {
        struct kept *kept = run->now.kept;
        run->now.kept = kept->next;
        if (kept->mapped)
            munmap(kept, kept->mapped);
        else
            free(kept);
    }
}

uint64_t run_call_daemon(struct run *run, enum slot_op op, const struct op_arguments *arguments)
{
    pthread_mutex_lock(&run->op_lock);
    if (arguments)
        run->slot->arguments = *arguments;
    run->slot->op = op;
    run->deliver(run);
    uint64_t result = run->slot->op_result;
    pthread_mutex_unlock(&run->op_lock);
    return result;
}

char *run_fetch(struct run *run, enum piece piece, size_t *size)
{
    size_t whole = piece == PIECE_REPLY
                       ? run->slot->reply_size
                       : run_call_daemon(run, OP_FETCH, &(struct op_arguments){.piece = piece});
    char *bytes = allocate(run, whole + 1);
    if (!bytes)
        return NULL;
    for (size_t done = 0; done < whole; done += SLOT_WINDOW_SIZE) {
        if (done > 0)
            run_call_daemon(run, OP_FETCH, &(struct op_arguments){.piece = piece, .number = done});
        memcpy(bytes + done, run->slot->window, MIN(whole - done, SLOT_WINDOW_SIZE));
    }
    bytes[whole] = '\0';
    if (size)
        *size = whole;
    return bytes;
}

/* Gathers in the window. What is left there goes with the operation that uses the upload. */
static void upload(struct run *run, struct op_arguments *arguments, const char *bytes, size_t size)
{
    while (size > 0) {
        if (arguments->number == SLOT_WINDOW_SIZE) {
            run_call_daemon(run, OP_UPLOAD, arguments);
            arguments->number = 0;
        }
        size_t part = MIN(size, SLOT_WINDOW_SIZE - arguments->number);
        memcpy(run->slot->window + arguments->number, bytes, part);
        arguments->number += part;
        bytes += part;
        size -= part;
    }
}

static const struct pairs *settings_of(taskd_task *task)
{
    static const struct pairs none;
    struct run *run = run_of(task);
    struct run_attempt *now = &run->now;
    if (!now->request.has_settings)
        return &none;
    if (now->settings)
        return now->settings;

    uint64_t stamp = now->request.settings_stamp;
    typeof(*run->settings_cache) *entry = &run->settings_cache[stamp % SETTINGS_CACHE_SIZE];
    if (stamp == 0 || entry->stamp != stamp) {
        size_t size = 0;
        const char *fetched = run_fetch(run, PIECE_SETTINGS, &size);
        char *copy = fetched ? realloc(entry->pairs.bytes, size + 1) : NULL;
        if (!copy) {
            now->out_of_memory = true;
            return &none;
        }
        entry->pairs = (struct pairs){memcpy(copy, fetched, size), size};
        entry->stamp = stamp;
    }
    return now->settings = &entry->pairs;
}

const char *api_setting(taskd_task *task, const char *name)
{
    return pairs_find(settings_of(task), name);
}

const char *api_setting_at(taskd_task *task, const char *prefix, size_t index, const char **name)
{
    return pairs_at(settings_of(task), prefix, index, name);
}

const char *api_setting_item(taskd_task *task, const char *name, size_t index)
{
    return pairs_item(settings_of(task), name, index);
}

/* Values that the handler already holds stay valid, since each change makes a new copy. */
static void parse_context(struct run *run, const char *lines)
{
    char *bytes = allocate(run, strlen(lines) + 1);
    char *end = bytes;
    if (!bytes)
        return;
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        const char *equals = memchr(lines, '=', length);
        if (equals) {
            memcpy(end, lines, length);
            end[equals - lines] = end[length] = '\0';
            end += length + 1;
        }
        lines += length + (lines[length] == '\n');
    }
    run->now.context = (struct pairs){bytes, end - bytes};
}

static const struct pairs *context_of(taskd_task *task)
{
    struct run *run = run_of(task);
    if (!run->now.context.bytes && run->now.inputs[PIECE_CONTEXT][0])
        parse_context(run, run->now.inputs[PIECE_CONTEXT]);
    return &run->now.context;
}

const char *api_context(taskd_task *task, const char *name)
{
    const char *value = pairs_find(context_of(task), name);
    char header[256];
    if (value || !name || snprintf(header, sizeof header, "x-context-%s", name) >= (int)sizeof header)
        return value;
    return pairs_find(context_of(task), header);
}

const char *api_context_at(taskd_task *task, size_t index, const char **name)
{
    return pairs_at(context_of(task), "", index, name);
}

static bool has_control_character(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            return true;
    return false;
}

int api_set_context(taskd_task *task, const char *name, const char *value)
{
    if (!name || !value || !*name || strchr(name, '=') || has_control_character(name) ||
        has_control_character(value))
        return TASKD_FAILED;
    struct run *run = run_of(task);
    const struct pairs *old = context_of(task);
    if (old->size + strlen(name) + strlen(value) + 2 > CONTEXT_MAX_BYTES)
        return TASKD_FAILED;

    char *lines = run->slot->window;
    char *end = lines;
    for (const char *field = NULL; (field = pairs_next(old, field));)
        if (strcasecmp(field, name) != 0)
            end += sprintf(end, "%s=%s\n", field, pairs_value(field));
    end += sprintf(end, "%s=%s\n", name, value);
    if (!run_call_daemon(run, OP_CONTEXT, &(struct op_arguments){.number = end - lines}))
        return TASKD_FAILED;
    parse_context(run, lines);
    return TASKD_OK;
}

/* Returns the reply to an operation on a child, or notes it as the error and returns NULL. */
static const char *fetch_about_child(struct run *run, bool granted, size_t *size)
{
    const char *reply = run_fetch(run, PIECE_REPLY, size);
    if (granted && reply)
        return reply;
    run->now.child_error = reply ? reply : "out of memory";
    return NULL;
}

static void upload_text(struct run *run, struct op_arguments *arguments, const char *text)
{
    upload(run, arguments, text ? text : "", text ? strlen(text) + 1 : 1);
}

static void upload_options(struct run *run, struct op_arguments *arguments, const char *type,
                           const taskd_options *options)
{
    /* A plugin has the struct of the release that it was built for, and 0.1 did not look at `size`. */
    taskd_options chosen = {0};
    if (options)
        memcpy(&chosen, options,
               options->size >= sizeof chosen ? sizeof chosen : offsetof(taskd_options, group));
    char expires[32] = "";
    if (chosen.expires_ms)
        snprintf(expires, sizeof expires, "%lldms", (long long)chosen.expires_ms);
    arguments->priority = chosen.priority;
    arguments->delay_ms = chosen.delay_ms;
    arguments->timeout_ms = chosen.timeout_ms;
    upload_text(run, arguments, type);
    upload_text(run, arguments, chosen.executor);
    upload_text(run, arguments, chosen.key);
    upload_text(run, arguments, chosen.group);
    upload_text(run, arguments, chosen.unique);
    upload_text(run, arguments, expires);
    upload_text(run, arguments, chosen.on_conflict == TASKD_CONFLICT_REPLACE ? "replace" : NULL);
    upload_text(run, arguments, chosen.after);
    upload_text(run, arguments,
                chosen.run_if == TASKD_IF_ENDED    ? "ended"
                : chosen.run_if == TASKD_IF_FAILED ? "failed"
                                                   : NULL);
    upload_text(run, arguments, chosen.gather ? "true" : NULL);
}

taskd_child *api_submit(taskd_task *task, const char *type, const void *payload, size_t size,
                        const taskd_options *options)
{
    struct run *run = run_of(task);
    struct op_arguments arguments = {0};
    upload_options(run, &arguments, type, options);
    upload(run, &arguments, payload, payload ? size : 0);

    uint64_t answer = run_call_daemon(run, OP_SUBMIT, &arguments);
    const char *id = fetch_about_child(run, answer, NULL);
    taskd_child *child = id ? allocate(run, sizeof *child) : NULL;
    if (child)
        *child = (taskd_child){
            .number = run->now.children++, .id = id, .is_duplicate = answer == CHILD_IS_DUPLICATE};
    return child;
}

int api_await(taskd_task *task, taskd_child *child, const char **result, size_t *size)
{
    struct run *run = run_of(task);
    if (child && !child->result)
        child->result = fetch_about_child(
            run, run_call_daemon(run, OP_AWAIT, &(struct op_arguments){.number = child->number}),
            &child->result_size);
    bool succeeded = child && child->result;
    if (result)
        *result = succeeded ? child->result : run->now.child_error;
    if (size)
        *size = succeeded ? child->result_size : strlen(run->now.child_error);
    return succeeded ? TASKD_OK : TASKD_FAILED;
}

const char *api_child_id(taskd_task *task, taskd_child *child)
{
    (void)task;
    return child ? child->id : NULL;
}

int api_child_is_duplicate(taskd_task *task, taskd_child *child)
{
    (void)task;
    return child && child->is_duplicate;
}

const char *api_child_error(taskd_task *task)
{
    return run_of(task)->now.child_error;
}

static struct op_arguments begin_step(taskd_task *task, const char *name, int64_t ms)
{
    struct op_arguments arguments = {.delay_ms = ms};
    upload_text(run_of(task), &arguments, name);
    return arguments;
}

/* Keeps no memory unless there is a value or an error, so that a handler may checkpoint without end. */
static int call_about_step(taskd_task *task, enum slot_op op, struct op_arguments arguments,
                           const char **value, size_t *size)
{
    struct run *run = run_of(task);
    size_t reply_size = 0;
    int answer = (int)run_call_daemon(run, op, &arguments);
    const char *reply = answer == TASKD_OK ? NULL : run_fetch(run, PIECE_REPLY, &reply_size);
    bool has_value = answer == STEP_HAS_VALUE && reply;
    if (value)
        *value = has_value ? reply : NULL;
    if (size)
        *size = has_value ? reply_size : 0;
    if (has_value || answer == TASKD_OK)
        return TASKD_OK;
    return reply ? taskd_fail_with(task, answer, reply) : TASKD_FAILED;
}

int api_checkpoint(taskd_task *task, const char *name, const void *value, size_t size)
{
    struct op_arguments arguments = begin_step(task, name, 0);
    upload(run_of(task), &arguments, value, value ? size : 0);
    return call_about_step(task, OP_CHECKPOINT, arguments, NULL, NULL);
}

int api_recall(taskd_task *task, const char *name, const char **value, size_t *size)
{
    return call_about_step(task, OP_RECALL, begin_step(task, name, 0), value, size);
}

int api_step(taskd_task *task, const char *name, const char **value, size_t *size)
{
    return call_about_step(task, OP_STEP, begin_step(task, name, 0), value, size);
}

int api_step_sleep(taskd_task *task, const char *name, int64_t ms)
{
    return call_about_step(task, OP_STEP_SLEEP, begin_step(task, name, ms), NULL, NULL);
}

int api_step_signal(taskd_task *task, const char *name, int64_t timeout_ms, const char **value, size_t *size)
{
    return call_about_step(task, OP_STEP_SIGNAL, begin_step(task, name, timeout_ms), value, size);
}

static void read_outcomes(const char *reply, taskd_outcome *outcomes, size_t count)
{
    for (taskd_outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        outcome->id = reply;
        outcome->state = strchr(outcome->id, '\0') + 1;
        const char *digits = strchr(outcome->state, '\0') + 1;
        outcome->result = strchr(digits, '\0') + 1;
        outcome->size = strtoull(digits, NULL, 10);
        outcome->succeeded = strcmp(outcome->state, "SUCCEEDED") == 0;
        reply = outcome->result + outcome->size + 1;
    }
}

int api_step_map(taskd_task *task, const char *name, const char *type, const taskd_bytes *payloads,
                 size_t count, const taskd_options *options, const taskd_outcome **outcomes)
{
    struct run *run = run_of(task);
    struct op_arguments arguments = begin_step(task, name, 0);
    upload_options(run, &arguments, type, options);
    for (size_t i = 0; i < count; i++) {
        char line[24];
        size_t size = payloads[i].bytes ? payloads[i].size : 0;
        upload(run, &arguments, line, snprintf(line, sizeof line, "%zu\n", size));
        upload(run, &arguments, payloads[i].bytes, size);
    }
    const char *reply;
    int status = call_about_step(task, OP_STEP_MAP, arguments, &reply, NULL);
    taskd_outcome *read = reply ? allocate(run, count * sizeof *read) : NULL;
    if (read)
        read_outcomes(reply, read, count);
    if (outcomes)
        *outcomes = read;
    return reply && !read ? TASKD_FAILED : status;
}
