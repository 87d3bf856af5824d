/* Requests about a task's steps and signals. */
#include "api/handlers.h"
#include "api/question.h"
#include "task/query/results.h"

static void render_sent(const struct question *question, UNUSED const struct task_reply *reply)
{
    http_reply_empty(question->request, 204);
}

void api_signal_task(struct http_request *request)
{
    uint64_t id = api_read_id(request);
    g_autoptr(GBytes) value = id ? http_take_body(request) : NULL;
    if (id)
        tasks_signal(id, http_path_part(request, 1), value,
                     &question_new(request, render_sent, 0, 0)->task_request);
}

static void render_step(const struct question *question, const struct task_reply *reply)
{
    struct http_request *request = question->request;
    const struct step *step = steps_find(reply->record->steps, http_path_part(request, 1));
    if (!step || !step->finished_at) {
        http_reply_problem(request, 404, "the task has no finished step %s; its record lists them",
                           http_path_part(request, 1));
    } else if (step->kind == STEP_MAP && step->value) {
        g_autoptr(GPtrArray) outcomes = outcomes_decode(step->value);
        GString *lines = g_string_new(NULL);
        for (unsigned i = 0; i < outcomes->len; i++)
            outcome_write_json(lines, outcomes->pdata[i]);
        http_reply_string(request, 200, MEDIA_LINES, lines);
    } else {
        http_reply_bytes(request, 200, MEDIA_BYTES, step->value);
    }
}

void api_get_step(struct http_request *request)
{
    uint64_t id = api_read_id(request);
    if (id)
        tasks_get(id, &question_new(request, render_step, PART_STEP_VALUES, 0)->task_request);
}
