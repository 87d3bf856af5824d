/* "Did you mean": offer each known word, then read `best`. */
#pragma once

#include "base/base.h"

struct suggestion {
    const char *typed;
    const char *best; /* NULL while no word was close enough to be a typo */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *known);
