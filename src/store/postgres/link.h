/* A connection that opens itself when it is needed, and again after it has broken. One thread at a time. */
#pragma once

#include <stdatomic.h>

#include "store/postgres/pack.h"

enum row_type { ROW_RECORD, ROW_OUTCOME, ROW_STEP, ROW_SLICE, ROW_SLICE_ARRAY, ROW_TYPE_COUNT };

/* What the links to one database share. */
struct database {
    char *url;
    atomic_int node;       /* this daemon's row in taskd.node, or 0 */
    atomic_int generation; /* raised to make every link connect again */
    atomic_uint row_types[ROW_TYPE_COUNT];
};

/* Set the first four fields and zero the rest. */
struct link {
    struct database *database;
    const char *purpose; /* a node has one connection for each, but any number for NULL: readers */
    int timeout_ms;      /* for one statement */
    int interrupt;       /* a descriptor that ends all waiting once it is readable, or -1 */

    PGconn *connection;
    int generation;
    GHashTable *prepared;
    bool in_doubt;  /* the last statement was sent, and its fate is unknown */
    bool contended; /* it failed, but would probably work if tried again */
};

/* Refuses a URL that libpq's own complaints would quote the password from. */
bool link_check_url(const char *url, GError **error);
/* Refuses a server or a pooler that taskd cannot work with. */
bool link_check_server(struct link *link, GError **error);
bool link_open(struct link *link, GError **error);
void link_close(struct link *link);

/* Prepared once for each connection, so `sql` is a literal. `arguments` may be NULL. The result is binary. */
PGresult *link_run(struct link *link, const char *sql, const struct pack *arguments, GError **error);
/* The same without the result. */
bool link_do(struct link *link, const char *sql, const struct pack *arguments, GError **error);
/* Any number of statements, on a link that is open. Gives the last result, as text. */
PGresult *link_script(struct link *link, const char *sql, GError **error);
/* Waits for the server to send something, and reads it. Gives 0 if nothing came, and -1 on failure. */
int link_receive(struct link *link, int timeout_ms, GError **error);

/* Creates or migrates the schema. */
bool schema_prepare(struct link *link, GError **error);
