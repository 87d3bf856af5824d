/*
 * Why a task failed, as a number that errors share if they differ only in numbers and ids. Stores keep these
 * numbers and taskd.cause computes the same in PostgreSQL, so the rule is part of the stored format.
 */
#pragma once

#include "model/record.h"

#define FAILED_STATES (1U << STATE_FAILED | 1U << STATE_TIMED_OUT)

/* The error with "#" for each number and id, and blanks for underscores. Free it. */
char *error_pattern(const char *error);
/* Never 0, and written like an id. `error` may be NULL. */
uint64_t cause_of(const char *type, const char *error);
/* 0 unless it is in one of FAILED_STATES. */
uint64_t record_cause(const struct record *record);
