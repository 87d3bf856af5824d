/* The shapes of the answers, for the OpenAPI description. */
#include "api/handlers.h"

/* clang-format off */
const char api_schemas[] = JSON_TEXT({
    "State": {"type": "string", "enum": ["SCHEDULED", "WAITING", "QUEUED", "RUNNING", "SUCCEEDED", "FAILED",
                                         "TIMED_OUT", "CANCELLED", "DISCARDED"]},
    "Attempt": {"type": "object", "required": ["number", "outcome"], "properties": {
        "number": {"type": "integer"},
        "thread": {"type": "string"},
        "plugin": {"type": "string"},
        "node": {"type": "string"},
        "startedAt": {"type": "string", "format": "date-time"},
        "finishedAt": {"type": "string", "format": "date-time"},
        "outcome": {"type": "string",
                    "enum": ["RUNNING", "SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "INTERRUPTED"]},
        "error": {"type": "string"},
        "exitCode": {"type": "integer", "description": "The exit status of its command"}}},
    "Task": {"type": "object",
             "required": ["id", "type", "executor", "state", "priority", "submittedAt", "attempts"],
             "properties": {
        "id": {"type": "string"},
        "type": {"type": "string"},
        "executor": {"type": "string"},
        "state": {"$ref": "#/components/schemas/State"},
        "priority": {"type": "integer"},
        "submittedAt": {"type": "string", "format": "date-time"},
        "dueAt": {"type": "string", "format": "date-time"},
        "finishedAt": {"type": "string", "format": "date-time"},
        "timeoutMs": {"type": "integer"},
        "owner": {"type": "string", "description": "The token that submitted it"},
        "key": {"type": "string"},
        "then": {"type": "string"},
        "onFailure": {"type": "string"},
        "batch": {"type": "string"},
        "parent": {"type": "string", "description": "The task whose handler submitted it"},
        "after": {"type": "array", "items": {"type": "string"}},
        "context": {"type": "object", "additionalProperties": {"type": "string"}},
        "reason": {"type": "string", "description": "Why it is not running yet"},
        "progress": {"type": "number", "description": "From 0 to 1"},
        "error": {"type": "string", "description": "Why it did not succeed"},
        "result": {"type": "string", "description": "If it is UTF-8 text of at most 64 KiB without a NUL"},
        "attempts": {"type": "array", "items": {"$ref": "#/components/schemas/Attempt"}}}},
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
        "next": {"type": "string", "nullable": true}}},
    "Count": {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"},
        "stopped": {"type": "string", "description": "Why the rest of the matching tasks were left as they are"}}},
    "Types": {"type": "object", "required": ["types"], "properties": {
        "types": {"type": "array", "items": {
            "type": "object", "required": ["name", "handler", "executor"], "properties": {
                "name": {"type": "string"},
                "handler": {"type": "string"},
                "executor": {"type": "string"}}}}}}
});
/* clang-format on */
