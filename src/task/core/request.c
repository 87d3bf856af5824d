#include "task/core/request.h"

void task_request_reply(struct task_request *request, const struct task_reply *reply)
{
    request->waiter = NULL;
    request->replied(request, reply);
}

void task_request_fail(struct task_request *request, GError *error)
{
    task_request_reply(request, &(struct task_reply){.error = error});
    g_error_free(error);
}

bool task_request_may_see(const struct task_request *request, const char *owner)
{
    return !request->own_only || request->owner == owner;
}

bool task_reply_is_final(const struct task_reply *reply)
{
    if (reply->record)
        return state_is_final(reply->record->state);
    uint32_t ended = 0;
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        ended += reply->batch->states[state];
    return ended == reply->batch->total;
}
