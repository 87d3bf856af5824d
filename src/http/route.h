/*
 * Routes are declared once, in tables. The same rows dispatch requests, decide who may call, check the query,
 * answer 404, 405, OPTIONS and HEAD, and make the OpenAPI description. All of src/http is for the loop's
 * thread.
 */
#pragma once

#include "base/base.h"

struct http_request;

/* Who may call. Admin tokens, the private credential and trusted local users may call everything. */
enum audience {
    FOR_ADMINS,
    FOR_APPS,       /* also app tokens */
    FOR_SUBMITTERS, /* also app and submit tokens */
    FOR_FOLLOWERS,  /* also app, submit and read tokens */
    FOR_READERS,    /* also read tokens */
    FOR_MONITORS,   /* also read tokens, and every user of this machine */
    FOR_VISITORS,   /* every token, and anyone whose Host is this machine: for files that hold no data */
    FOR_ANYONE,     /* health */
    AUDIENCE_COUNT
};

enum option_kind { OPTION_TEXT, OPTION_INTEGER, OPTION_DURATION, OPTION_INSTANT };

/* An option of the query. Its kind is for the description; the handler parses the value. */
struct route_option {
    const char *name;
    enum option_kind kind;
    const char *summary;
    bool required;
    bool repeatable;
};

enum body_kind {
    BODY_NONE,    /* a small one is read and ignored */
    BODY_JSON,    /* a small control message; see http_json_body */
    BODY_PAYLOAD, /* up to taskd.limits.payload-size */
    BODY_LINES,   /* up to four times that */
};

#define MEDIA_JSON "application/json"
#define MEDIA_BYTES "application/octet-stream"
#define MEDIA_LINES "application/x-ndjson"
#define MEDIA_PROBLEM "application/problem+json"

struct route {
    const char *method; /* a GET route also answers HEAD */
    const char *path;   /* "/tasks/{id}", or "" for the prefix itself; a literal segment beats a {name} */
    enum audience audience;
    /* Replies exactly once, before it returns or at any time afterwards. */
    void (*handle)(struct http_request *);
    const char *summary;
    const struct route_option *options; /* ends with {0}; NULL for none */
    enum body_kind body;
    const char *statuses; /* the handler's own, such as "200 404"; those of access and limits are implied */
    const char *media;    /* what it produces, separated by blanks; NULL means MEDIA_JSON */
    const char *schema;   /* its successful answer, by a name in the table's `schemas`, or NULL */
    const char *body_schema;
    const struct route_option *headers; /* request headers to describe; ends with {0} */
    bool unlogged;                      /* not a GET, yet left out of the log of changes */
    const void *data;                   /* the table's own, such as an endpoint's id */
};

/* JSON as a string constant, without the escaped quotes. */
#define JSON_TEXT(...) #__VA_ARGS__

/* It must outlive the server. Its owner may change `prefix` between requests. */
struct route_table {
    const char *name; /* groups the routes in the description */
    const struct route *routes;
    size_t count;
    const char *prefix; /* NULL, "" or "/x" */
    /* Where the private credential finds these routes as well, or NULL. */
    const char *private_prefix;
    /* NULL, or says whether the route exists just now. It always does for the private credential. */
    bool (*is_exposed)(const struct route *);
    bool ignores_unknown_options; /* otherwise they are a 400 */
    bool has_empty_404s;          /* as Spring has; for the description */
    const char *schemas;          /* a JSON object of named JSON Schemas, or NULL */
};

void http_add_routes(const struct route_table *table);
void http_remove_routes(const struct route_table *table);
