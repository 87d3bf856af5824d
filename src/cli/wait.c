#include "base/clock.h"
#include "cli/subject.h"

static int await_one(const struct invocation *invocation, cJSON **subject, int64_t deadline_us)
{
    g_autoptr(GError) error = NULL;
    /* Read again even when the time is up: it may have ended while an earlier one was awaited. */
    bool is_stale = !subject_is_final(*subject) && clock_steady_us() >= deadline_us;
    if (!(is_stale ? subject_refresh(invocation->daemon, subject, 0, deadline_us, &error)
                   : subject_await(invocation->daemon, subject, deadline_us, &error)))
        return client_fail(error);
    if (invocation->json)
        output_json_line(*subject);
    else
        subject_print_line(stdout, *subject);
    if (!subject_is_final(*subject))
        return command_fail(EXIT_FAILED, "%s has not finished within %s; it goes on",
                            field_text(*subject, "id"), option_value(invocation, "timeout"));
    return subject_succeeded(*subject) ? EXIT_OK : EXIT_FAILED;
}

static int run_wait(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    int64_t timeout_ms = -1;
    if (!option_duration(invocation, "timeout", &timeout_ms))
        return EXIT_USAGE;
    int64_t deadline_us = timeout_ms < 0 ? NO_DEADLINE : clock_steady_us() + timeout_ms * 1000;

    /* All are looked up first, so that a mistyped id does not show only after a long wait. */
    g_autoptr(GPtrArray) subjects = g_ptr_array_new_with_free_func((GDestroyNotify)cJSON_Delete);
    for (char **id = invocation->operands; *id; id++) {
        g_ptr_array_add(subjects, subject_read(invocation->daemon, *id, &error));
        if (error)
            return client_fail(error);
    }
    int status = EXIT_OK;
    for (unsigned i = 0; i < subjects->len; i++) {
        g_autoptr(cJSON) subject = g_steal_pointer(&subjects->pdata[i]);
        if (await_one(invocation, &subject, deadline_us) != EXIT_OK)
            status = EXIT_FAILED;
    }
    return status;
}

COMMAND(wait, .summary = "Wait until tasks or batches are final", .usage = "ID...", .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .description = "Prints how each one ended, and meanwhile shows progress on a terminal. The wait\n"
                       "outlasts a restart of the daemon. The exit status is 0 only if all succeeded.",
        .examples = "taskd wait \"$(taskd submit resize --lines < photos.txt)\"\n"
                    "taskd wait 0KX3M9T2A7Q1C --timeout 10m",
        .options = OPTIONS({"timeout", "DURATION", "Stop waiting after this long; the tasks go on"}),
        .is_client = true, .run = run_wait)
