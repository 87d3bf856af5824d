/* How the endpoints build and send their JSON. */
#pragma once

#include "actuator/media.h"
#include "http/request.h"

/* The one of its route's media types that the request prefers, or NULL. */
const char *reply_media(const struct http_request *request);

/* In the media type that the client prefers. Frees `json`. */
void reply_json(struct http_request *request, unsigned status, cJSON *json);

/* These two add nothing for NULL or 0, as Spring leaves out null fields. */
void json_add_text(cJSON *object, const char *name, const char *text);
void json_add_instant(cJSON *object, const char *name, int64_t wall_ms);
void json_add_integer(cJSON *object, const char *name, int64_t value);
/* Rounded to three decimals; nothing for NaN. */
void json_add_measure(cJSON *object, const char *name, double value);
/* `texts` ends with NULL, unless `count` is not -1. */
void json_add_texts(cJSON *object, const char *name, const char *const *texts, int64_t count);
cJSON *json_append_object(cJSON *array);
/* The member of that name, made as an object if there is none. */
cJSON *json_member(cJSON *object, const char *name);
/* Puts `value` at "a.b.c", as {"a":{"b":{"c":value}}}. What is already there stays. */
void json_put_nested(cJSON *object, const char *path, cJSON *value);
