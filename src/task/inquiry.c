#include "task/inquiry.h"

void inquiry_answer(struct inquiry *inquiry, const struct answer *answer)
{
    inquiry->waiter = NULL;
    inquiry->answered(inquiry, answer);
}

void inquiry_fail(struct inquiry *inquiry, GError *error)
{
    inquiry_answer(inquiry, &(struct answer){.error = error});
    g_error_free(error);
}

bool inquiry_may_see(const struct inquiry *inquiry, const char *owner)
{
    return !inquiry->own_only || inquiry->owner == owner;
}

bool answer_is_final(const struct answer *answer)
{
    if (answer->record)
        return state_is_final(answer->record->state);
    uint32_t ended = 0;
    for (enum task_state state = STATE_SUCCEEDED; state < STATE_COUNT; state++)
        ended += answer->batch->states[state];
    return ended == answer->batch->total;
}
