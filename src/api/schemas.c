/* The shapes of the answers, for the OpenAPI description. */
#include <cJSON.h>

#include "api/handlers.h"
#include "schedule/state.h"

/* clang-format off */
static const char fixed_schemas[] = JSON_TEXT({
    "Batch": {"type": "object", "required": ["id", "total", "done", "states"], "properties": {
        "id": {"type": "string"},
        "total": {"type": "integer"},
        "done": {"type": "boolean"},
        "states": {"type": "object", "additionalProperties": {"type": "integer"}},
        "accepted": {"type": "integer", "description": "Only in the answer to its submission"},
        "tasks": {"type": "array", "items": {"type": "string"}, "description": "Only there, too"}}},
    "Pruned": {"type": "object", "description": "A repeated submission whose record is no longer kept",
               "required": ["id", "pruned"],
               "properties": {"id": {"type": "string"}, "pruned": {"type": "boolean"}}},
    "SubmittedTask": {"oneOf": [{"$ref": "#/components/schemas/Task"},
                                {"$ref": "#/components/schemas/Pruned"}]},
    "SubmittedBatch": {"oneOf": [{"$ref": "#/components/schemas/Batch"},
                                 {"$ref": "#/components/schemas/Pruned"}]},
    "Page": {"type": "object", "required": ["tasks", "next"], "properties": {
        "tasks": {"type": "array", "items": {"$ref": "#/components/schemas/Task"}},
        "partial": {"type": "boolean", "description": "The search ran out of time, so more may match"},
        "next": {"type": "string", "nullable": true}}},
    "Count": {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"},
        "partial": {"type": "boolean", "description": "The search ran out of time, so more may match"},
        "stopped": {"type": "string", "description": "Why the rest of the matching tasks were left as they are"}}},
    "Failures": {"type": "object", "required": ["failures", "total"], "properties": {
        "total": {"type": "integer", "description": "All the tasks, also those of causes past the limit"},
        "partial": {"type": "boolean", "description": "The search ran out of time, so more may match"},
        "failures": {"type": "array", "items": {
            "type": "object", "required": ["type", "error", "count", "lastAt", "example", "cause"], "properties": {
                "type": {"type": "string"},
                "error": {"type": "string", "description": "The example's"},
                "count": {"type": "integer"},
                "lastAt": {"type": "string", "format": "date-time"},
                "example": {"type": "string", "description": "The id of the latest such task"},
                "cause": {"type": "string", "description": "For the filter of that name"}}}}}},
    "Schedules": {"type": "object", "required": ["schedules", "next"], "properties": {
        "schedules": {"type": "array", "items": {"$ref": "#/components/schemas/Schedule"}},
        "next": {"type": "string", "nullable": true}}},
    "Times": {"type": "object", "required": ["times", "next"], "properties": {
        "times": {"type": "array", "items": {"type": "string", "format": "date-time"}},
        "next": {"type": "string", "format": "date-time", "nullable": true}}},
    "Groups": {"type": "object", "required": ["groups"], "properties": {
        "groups": {"type": "array", "items": {
            "type": "object", "required": ["type", "group", "waiting", "running"], "properties": {
                "type": {"type": "string"},
                "group": {"type": "string"},
                "waiting": {"type": "integer", "description": "Its unfinished tasks that are not running"},
                "running": {"type": "integer"}}}}}},
    "Types": {"type": "object", "required": ["types"], "properties": {
        "types": {"type": "array", "items": {
            "type": "object", "required": ["name", "handler", "executor"], "properties": {
                "name": {"type": "string"},
                "handler": {"type": "string"},
                "executor": {"type": "string"}}}}}}
});

static const char *const field_schemas[FIELD_BYTES + 1] = {
    [FIELD_FLAG] = JSON_TEXT({"type": "boolean"}),
    [FIELD_INTEGER] = JSON_TEXT({"type": "integer"}),
    [FIELD_DURATION] = JSON_TEXT({"type": "integer"}),
    [FIELD_INSTANT] = JSON_TEXT({"type": "string", "format": "date-time"}),
    [FIELD_FRACTION] = JSON_TEXT({"type": "number"}),
    [FIELD_PAIRS] = JSON_TEXT({"type": "object", "additionalProperties": {"type": "string"}}),
    [FIELD_IDS] = JSON_TEXT({"type": "array", "items": {"type": "string"}}),
};
static const char run_schema[] = JSON_TEXT({"type": "object", "required": ["id", "state"], "properties": {
    "id": {"type": "string"},
    "state": {"type": "string"},
    "scheduledFor": {"type": "string", "format": "date-time"},
    "finishedAt": {"type": "string", "format": "date-time"},
    "durationMs": {"type": "integer", "description": "How long its last attempt took"},
    "reason": {"type": "string"},
    "error": {"type": "string", "description": "Its first 200 bytes"}}});
static const char schedule_schema[] = JSON_TEXT({"type": "object",
    "required": ["name", "source", "paused", "skipped", "nextAt", "lastSuccessAt", "lastFailureAt", "last"],
    "properties": {
        "name": {"type": "string"},
        "source": {"type": "string", "enum": ["config", "api"]},
        "paused": {"type": "boolean"},
        "skipped": {"type": "integer"},
        "payload": {"type": "string", "description": "If it is text, for callers who may read payloads"},
        "payloadBase64": {"type": "string", "description": "In its place, if it is not text"},
        "nextAt": {"type": "string", "format": "date-time", "nullable": true},
        "lastSuccessAt": {"type": "string", "format": "date-time", "nullable": true},
        "lastFailureAt": {"type": "string", "format": "date-time", "nullable": true},
        "problem": {"type": "string", "description": "Why no run can be made"},
        "runs": {"type": "array", "items": {"$ref": "#/components/schemas/Run"},
                 "description": "The latest 20, newest first. Not in a listing"}}});
static const char attempt_schema[] = JSON_TEXT({"type": "object", "required": [], "properties": {}});
static const char task_schema[] = JSON_TEXT({"type": "object", "required": ["attempts"], "properties": {
    "preview": {"type": "string", "description": "The start of its payload, in a listing that asks for it"},
    "duplicate": {"type": "boolean", "description": "In the answer to a submission: it had that unique value first"},
    "previewTruncated": {"type": "boolean"},
    "steps": {"type": "array", "description": "The finished ones, oldest first. Not in a listing", "items": {
        "type": "object", "required": ["name", "finishedAt", "kind"], "properties": {
            "name": {"type": "string"},
            "finishedAt": {"type": "string", "format": "date-time"},
            "kind": {"type": "string", "enum": ["step", "sleep", "signal", "map"]},
            "batch": {"type": "string"},
            "timedOut": {"type": "boolean"}}}},
    "attempts": {"type": "array", "items": {"$ref": "#/components/schemas/Attempt"}}}});
/* clang-format on */

static cJSON *describe(const struct field *table, const char *skeleton)
{
    cJSON *schema = cJSON_Parse(skeleton);
    FOR_FIELDS (field, table) {
        if (!field->json)
            continue;
        cJSON *property = cJSON_Parse(field_schemas[field->type] ?: "{\"type\": \"string\"}");
        if (field->summary)
            cJSON_AddStringToObject(property, "description", field->summary);
        if (field->choices)
            cJSON_AddItemToObject(
                property, "enum",
                cJSON_CreateStringArray(field->choices, (int)g_strv_length((char **)field->choices)));
        if (field->required)
            cJSON_AddItemToArray(cJSON_GetObjectItem(schema, "required"), cJSON_CreateString(field->json));
        cJSON_AddItemToObject(cJSON_GetObjectItem(schema, "properties"), field->json, property);
    }
    return schema;
}

char *api_schemas(void)
{
    cJSON *schemas = cJSON_Parse(fixed_schemas);
    cJSON_AddItemToObject(schemas, "Attempt", describe(attempt_fields, attempt_schema));
    cJSON_AddItemToObject(schemas, "Task", describe(task_fields, task_schema));
    cJSON *schedule = describe(definition_fields, schedule_schema), *last = cJSON_Parse(run_schema);
    cJSON_AddTrueToObject(last, "nullable");
    cJSON_AddItemToObject(cJSON_GetObjectItem(schedule, "properties"), "last", last);
    cJSON_AddItemToObject(schemas, "Schedule", schedule);
    cJSON_AddItemToObject(schemas, "Run", cJSON_Parse(run_schema));
    char *text = cJSON_PrintUnformatted(schemas);
    cJSON_Delete(schemas);
    return text;
}
