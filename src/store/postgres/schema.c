/* Nodes that start together take turns under one lock, and a migration is one transaction. */
#include <string.h>

#include "base/embed.h"
#include "base/error.h"
#include "store/postgres/link.h"

#define EMBED(name) EMBED_FILE(name##_sql, "src/store/postgres/sql/" #name ".sql")

EMBED(tables);
EMBED(basics);
EMBED(gates);
EMBED(write);
EMBED(claim);
EMBED(nodes);
EMBED(views);
EMBED(prune);
EMBED(submit);

/* One for each version. After any of them, all the functions and views are replaced. */
static const char *const migrations[] = {tables_sql};
static const char *const routines[] = {basics_sql, gates_sql, write_sql, claim_sql,
                                       nodes_sql,  views_sql, prune_sql, submit_sql};

#define SCHEMA_VERSION ((int)G_N_ELEMENTS(migrations))
#define OLDEST_SERVER 14

static bool run(struct link *link, const char *sql, GError **error)
{
    g_autoptr(PGresult) result = link_script(link, sql, error);
    return result != NULL;
}

static bool check_server(const struct link *link, GError **error)
{
    int version = PQserverVersion(link->connection) / 10000;
    if (version < OLDEST_SERVER)
        return error_set(error, ERROR_INVALID, "the server is PostgreSQL %d; taskd needs %d or later",
                         version, OLDEST_SERVER);
    const char *encoding = PQparameterStatus(link->connection, "server_encoding");
    if (strcmp(encoding, "UTF8") != 0 && strcmp(encoding, "SQL_ASCII") != 0)
        return error_set(error, ERROR_INVALID,
                         "the database's encoding is %s; create one with ENCODING 'UTF8'", encoding);
    return true;
}

static bool migrate(struct link *link, int version, GError **error)
{
    for (; version < SCHEMA_VERSION; version++)
        if (!run(link, migrations[version], error))
            return false;
    for (size_t i = 0; i < G_N_ELEMENTS(routines); i++)
        if (!run(link, routines[i], error))
            return false;
    g_autofree char *note = g_strdup_printf("INSERT INTO taskd.version VALUES (%d)", SCHEMA_VERSION);
    return run(link, note, error);
}

bool schema_prepare(struct link *link, GError **error)
{
    if (!link_open(link, error) || !check_server(link, error))
        return false;
    /* CREATE SCHEMA IF NOT EXISTS would need the right to create one even if it exists. */
    g_autoptr(PGresult) found =
        link_script(link,
                    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1min';"
                    "SELECT pg_advisory_xact_lock(1952543595, 1);"
                    "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'taskd') THEN"
                    "    CREATE SCHEMA taskd; END IF; END $$;"
                    "CREATE TABLE IF NOT EXISTS taskd.version (number int NOT NULL);"
                    "SELECT coalesce(max(number), 0) FROM taskd.version",
                    error);
    if (!found)
        return false;
    int version = (int)g_ascii_strtoll(PQgetvalue(found, 0, 0), NULL, 10);
    if (version > SCHEMA_VERSION)
        return error_set(error, ERROR_INVALID,
                         "the schema taskd has version %d, and this taskd knows up to %d; upgrade taskd",
                         version, SCHEMA_VERSION);
    if ((version < SCHEMA_VERSION && !migrate(link, version, error)) || !run(link, "COMMIT", error))
        return false;
    /* Connecting again looks up the types that now exist. */
    link_close(link);
    return link_open(link, error);
}
