#include "cli/subject.h"

#include "base/clock.h"
#include "base/error.h"
#include "model/record.h"

#define QUIET_WAIT_MS 60000
#define FRAME_MS 200
#define RECONNECT_PAUSE_MS 250
#define OUTAGE_MAX_MINUTES 5
#define BAR_COLUMNS 24

static const struct command_option filter_flags[] = {FILTER_OPTIONS, {0}};

bool filter_is_given(const struct invocation *invocation)
{
    for (const struct command_option *flag = filter_flags; flag->name; flag++)
        if (option_given(invocation, flag->name))
            return true;
    return false;
}

bool filter_add_to_query(GString *path, const struct invocation *invocation, GError **error)
{
    for (const struct command_option *flag = filter_flags; flag->name; flag++)
        if (!g_str_equal(flag->name, "context"))
            client_add_query(path, flag->name, option_value(invocation, flag->name));
    g_auto(GStrv) contexts = client_read_contexts(invocation, error);
    for (char **pair = contexts; contexts && *pair; pair += 2) {
        g_autofree char *name = g_strconcat("context.", pair[0], NULL);
        client_add_query(path, name, pair[1]);
    }
    return contexts != NULL;
}

static bool names_final_state(const char *name)
{
    enum task_state state;
    return state_parse(name, &state) && state_is_final(state);
}

bool subject_is_batch(const cJSON *subject)
{
    return field(subject, "total");
}

bool subject_is_final(const cJSON *subject)
{
    return field_flag(subject, "done") || names_final_state(field_text(subject, "state"));
}

bool subject_succeeded(const cJSON *subject)
{
    if (subject_is_batch(subject))
        return field_number(subject, "states.SUCCEEDED") == field_number(subject, "total");
    return g_str_equal(field_text(subject, "state"), "SUCCEEDED");
}

const char *subject_note(const cJSON *task)
{
    return field_text(task, field(task, "error") ? "error" : "reason");
}

static cJSON *fetch(client *daemon, const char *collection, const char *id, int64_t wait_ms, GError **error)
{
    g_autoptr(GString) path = client_path(collection, id, "");
    if (wait_ms > 0)
        g_string_append_printf(path, "?wait=%" G_GINT64_FORMAT "ms", wait_ms);
    g_autoptr(client_reply) reply =
        client_call(daemon, &(struct client_request){"GET", path->str, .wait_ms = wait_ms}, error);
    if (reply && !*field_text(reply->json, "id")) {
        error_set(error, ERROR_CONFLICT, "the answer for %s is neither a task nor a batch; check the address",
                  id);
        return NULL;
    }
    return reply ? g_steal_pointer(&reply->json) : NULL;
}

cJSON *subject_read(client *daemon, const char *id, GError **error)
{
    g_autoptr(GError) failure = NULL;
    cJSON *subject = fetch(daemon, "/tasks/", id, 0, &failure);
    if (g_error_matches(failure, TASKD_ERROR, ERROR_NOT_FOUND))
        subject = fetch(daemon, "/batches/", id, 0, NULL);
    if (!subject)
        g_propagate_error(error, g_steal_pointer(&failure));
    return subject;
}

static void erase_progress(void)
{
    g_autoptr(page) out = page_new(stderr);
    if (out->live)
        page_replace_line(out);
}

bool subject_refresh(client *daemon, cJSON **subject, int64_t wait_ms, int64_t deadline_us, GError **error)
{
    const char *collection = subject_is_batch(*subject) ? "/batches/" : "/tasks/";
    int64_t give_up_us = 0;
    for (;;) {
        g_autoptr(GError) failure = NULL;
        int64_t asked_us = clock_steady_us();
        wait_ms = MIN(wait_ms, (deadline_us - asked_us) / 1000 + 1);
        cJSON *later = fetch(daemon, collection, field_text(*subject, "id"), wait_ms, &failure);
        /* A daemon that is stopping answers at once. */
        if (later && !subject_is_final(later) && clock_steady_us() - asked_us < wait_ms * 1000 / 2)
            g_usleep(MIN(wait_ms, RECONNECT_PAUSE_MS) * 1000);
        if (later) {
            cJSON_Delete(*subject);
            *subject = later;
            return true;
        }

        bool transient = failure->code == ERROR_UNAVAILABLE || failure->code == ERROR_FULL;
        if (transient && !give_up_us) {
            give_up_us = MIN(deadline_us, clock_steady_us() + OUTAGE_MAX_MINUTES * G_TIME_SPAN_MINUTE);
            erase_progress();
            g_autoptr(page) out = page_new(stderr);
            page_paragraph(out, 0, STYLE_WARNING, "taskd: %s; trying again for up to %d minutes",
                           failure->message, OUTAGE_MAX_MINUTES);
        }
        if (!transient || clock_steady_us() >= give_up_us) {
            g_propagate_prefixed_error(error, g_steal_pointer(&failure),
                                       "stopped waiting for %s: ", field_text(*subject, "id"));
            return false;
        }
        g_usleep(RECONNECT_PAUSE_MS * 1000);
    }
}

bool put_state_counts(page *out, const cJSON *states)
{
    bool any = false;
    const cJSON *count;
    cJSON_ArrayForEach (count, states) {
        if (!count->string || count->valuedouble <= 0)
            continue;
        page_put(out, STYLE_PLAIN, "%s", any ? ", " : "");
        page_put(out, style_of_state(count->string), "%.0f %s", count->valuedouble, count->string);
        any = true;
    }
    return any;
}

void subject_put_state(page *out, const cJSON *subject)
{
    if (subject_is_batch(subject)) {
        put_state_counts(out, field(subject, "states"));
        return;
    }
    page_put(out, style_of_state(field_text(subject, "state")), "%s", field_text(subject, "state"));
    const char *note = subject_note(subject);
    if (*note)
        page_put(out, STYLE_PLAIN, ": %.*s", (int)strcspn(note, "\n"), note);
}

void subject_print_line(FILE *stream, const cJSON *subject)
{
    g_autoptr(page) out = page_new(stream);
    page_put(out, STYLE_PLAIN, "%s  ", field_text(subject, "id"));
    subject_put_state(out, subject);
    page_put_lines(out, CONTINUATION_INDENT, STYLE_PLAIN, strchrnul(subject_note(subject), '\n'));
    page_end_line(out);
}

static double count_ended(const cJSON *batch)
{
    double ended = 0;
    const cJSON *count;
    cJSON_ArrayForEach (count, field(batch, "states"))
        if (count->string && names_final_state(count->string))
            ended += count->valuedouble;
    return ended;
}

/* Negative if it is not known. */
static double share_done(const cJSON *subject)
{
    if (subject_is_batch(subject))
        return count_ended(subject) / MAX(field_number(subject, "total"), 1);
    return field(subject, "progress") ? field_number(subject, "progress") : -1;
}

static void put_bar(page *out, double share)
{
    int columns = MIN(BAR_COLUMNS, out->columns / 5), filled = (int)(share * columns);
    g_autofree char *full = g_strnfill((size_t)filled, '#');
    g_autofree char *empty = g_strnfill((size_t)(columns - filled), '-');
    page_put(out, STYLE_PLAIN, "[");
    page_put(out, STYLE_GOOD, "%s", full);
    page_put(out, STYLE_FAINT, "%s", empty);
    page_put(out, STYLE_PLAIN, "] %3d%%  ", (int)(share * 100));
}

static void draw_progress(page *out, const cJSON *subject, double share_at_start, double elapsed_ms)
{
    double share = MIN(share_done(subject), 1), gained = share - MAX(share_at_start, 0);
    if (share >= 0)
        put_bar(out, share);
    if (subject_is_batch(subject))
        page_put(out, STYLE_PLAIN, "%.0f/%.0f  ", count_ended(subject), field_number(subject, "total"));
    else
        page_put(out, STYLE_PLAIN, "%s  ", field_text(subject, "id"));
    if (gained > 0 && elapsed_ms >= 1000)
        page_put(out, STYLE_FAINT, "%s left  ", brief_span(elapsed_ms / gained * (1 - share)).text);
    subject_put_state(out, subject);
    page_replace_line(out);
}

bool subject_await(client *daemon, cJSON **subject, int64_t deadline_us, GError **error)
{
    int64_t started_us = clock_steady_us();
    double share_at_start = share_done(*subject);
    bool answered = true, drawn = false;
    while (answered && !subject_is_final(*subject) && clock_steady_us() < deadline_us) {
        g_autoptr(page) out = page_new(stderr);
        if (out->live)
            draw_progress(out, *subject, share_at_start, (double)(clock_steady_us() - started_us) / 1000);
        drawn = drawn || out->live;
        answered = subject_refresh(daemon, subject, out->live ? FRAME_MS : QUIET_WAIT_MS, deadline_us, error);
    }
    if (drawn)
        erase_progress();
    return answered;
}
