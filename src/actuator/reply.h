/* How the endpoints build and send their JSON. */
#pragma once

#include "http/request.h"

#define MEDIA_V3 "application/vnd.spring-boot.actuator.v3+json"
#define MEDIA_V2 "application/vnd.spring-boot.actuator.v2+json"
#define MEDIA_ACTUATOR MEDIA_V3 " " MEDIA_V2 " " MEDIA_JSON
#define MEDIA_TEXT "text/plain;charset=UTF-8"
#define MEDIA_PROMETHEUS "text/plain;version=0.0.4;charset=utf-8"
#define MEDIA_OPENMETRICS "application/openmetrics-text;version=1.0.0;charset=utf-8"

/*
 * Content negotiation, as Spring does it: the one of `offers` (separated by blanks, best first) that an
 * Accept header prefers, interned; NULL if it takes none. `accept` may be NULL.
 */
const char *media_choose(const char *accept, const char *offers);

/* The one of its route's media types that the request prefers, or NULL. */
const char *reply_media(const struct http_request *request);

/* Both free `json`. For NULL the reply is an empty 404, as in Spring. */
GString *json_print(cJSON *json);
void reply_json(struct http_request *request, unsigned status, cJSON *json);

/* These two add nothing for NULL or 0, as Spring leaves out null fields. */
void json_add_text(cJSON *object, const char *name, const char *text);
void json_add_instant(cJSON *object, const char *name, int64_t wall_ms);
void json_add_integer(cJSON *object, const char *name, int64_t value);
/* Rounded to three decimals; nothing for NaN. */
void json_add_measure(cJSON *object, const char *name, double value);
/* `texts` ends with NULL, unless `count` is not -1. */
cJSON *json_texts(const char *const *texts, int64_t count);
#define json_add_texts(object, name, ...) cJSON_AddItemToObject(object, name, json_texts(__VA_ARGS__))
cJSON *json_append_object(cJSON *array);
/* The member of that name, made as an object if there is none. */
cJSON *json_member(cJSON *object, const char *name);
/* Puts `value` at "a.b.c", as {"a":{"b":{"c":value}}}. Earlier values, which `index` keeps, win. */
void json_put_nested(GHashTable *index, cJSON *object, const char *path, cJSON *value);
GHashTable *json_index_new(void);
