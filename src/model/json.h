/* A record as users see it. It is written straight into text, since every submission is answered with one. */
#pragma once

#include "model/field.h"
#include "model/record.h"

/* Never holds the payload or logs. `with_result` adds the result if it is short text. */
void record_write_json(GString *out, const struct record *record, bool with_result);
/* Any other object, by its table, whose first field must be required. It leaves the closing brace out. */
void object_write_json(GString *out, const struct field *table, const void *object);
/* `with_tasks` lists the ids of its tasks. */
void batch_write_json(GString *out, const struct batch_record *batch, bool with_tasks);

#define STATE_PRUNED STATE_COUNT
/* A line with its id and either its state and its whole result or error, or that it was pruned. */
void outcome_write_json(GString *out, const struct record *record);

/* The parts, for other JSON that is written for each task. `lines` are "name=value", and give an object. */
void json_write_string(GString *out, const char *text, size_t size);
void json_write_number(GString *out, const char *before, int64_t number);
void json_write_pairs(GString *out, const char *lines);
