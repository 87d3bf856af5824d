#include "cli/try_steps.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"

const char *trial_signals;

static struct trial_steps *steps_of(const struct plugin_call *call)
{
    return CONTAINER_OF(call->steps.stored, struct trial_steps, stored);
}

static bool store(struct plugin_call *call, const struct step *step, UNUSED uint64_t children_after,
                  UNUSED GError **error)
{
    steps_put(call->steps.stored, step_copy(step));
    return true;
}

/* Each child has run by the time that it has been submitted. */
static bool store_map(struct plugin_call *call, const struct step *step, const struct step_request *request,
                      GError **error)
{
    g_autoptr(GPtrArray) outcomes = record_array_new();
    struct record options = *request->options;
    for (unsigned i = 0; i < request->payloads->len; i++) {
        options.payload = request->payloads->pdata[i];
        struct child_await await = {.id = call->submit_child(call, &options, error)};
        if (!await.id)
            return false;
        g_autoptr(GError) failure = NULL;
        GBytes *result = call->await_child(call, &await, &failure);
        struct record outcome = {.id = await.id,
                                 .state = await.state,
                                 .result = result,
                                 .error = failure ? g_strdup(failure->message) : NULL};
        g_ptr_array_add(outcomes, g_memdup2(&outcome, sizeof outcome));
    }
    steps_of(call)->outcomes = g_steal_pointer(&outcomes);
    return store(call, step, 0, error);
}

static GPtrArray *collect(struct plugin_call *call, UNUSED const struct step *step, UNUSED GError **error)
{
    return g_steal_pointer(&steps_of(call)->outcomes);
}

static GBytes *find_signal(UNUSED struct plugin_call *call, const char *name, UNUSED GError **error)
{
    g_auto(GStrv) lines = g_strsplit(trial_signals ?: "", "\n", -1);
    size_t length = strlen(name);
    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, name) && (*line)[length] == '=')
            return g_bytes_new(*line + length + 1, strlen(*line + length + 1));
    return NULL;
}

/* Nothing is retried, so nothing is revived. */
const struct step_keeper trial_step_keeper = {
    .store = store, .store_map = store_map, .find_signal = find_signal, .collect = collect};

bool trial_skip_wait(struct plugin_call *call)
{
    const struct step *awaited = call->steps.suspension;
    if (awaited->kind == STEP_MAP)
        return true;
    if (!awaited->deadline) {
        g_free(call->error);
        call->error = g_strdup_printf("it waits for the signal \"%s\"; give it with --signal '%s=VALUE'",
                                      awaited->name, awaited->name);
        return false;
    }
    int64_t now = clock_wall_ms();
    g_autofree char *left = duration_format((MAX(awaited->deadline - now, 0) + 999) / 1000 * 1000);
    fprintf(stderr, "taskd: skipping %s, to the %s \"%s\"\n", left,
            awaited->kind == STEP_SLEEP ? "end of the sleep" : "time-out of the signal", awaited->name);
    struct step *overdue = step_copy(awaited);
    overdue->deadline = 1;
    steps_put(call->steps.stored, overdue);
    return true;
}

void trial_steps_clear(struct trial_steps *steps)
{
    steps_unref(steps->stored);
    g_clear_pointer(&steps->outcomes, g_ptr_array_unref);
}
