#include "store/sqlite/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

#define APPLICATION_ID 0x7461736b /* "task" */
/* Checking a larger file whole would slow the start; damage in it shows when it is read. */
#define CHECKED_WHOLE_BYTES (16 << 20)

/* What an idempotency key takes in its table and index. A long one spills into a page of its own in each. */
#define KEY_BYTES(key) \
    "iif(length(CAST(" key " AS BLOB)) > 950, 9400, 3 * length(CAST(" key " AS BLOB)) + 80)"

/* clang-format off */
#define FAILURE_CLASS(row) row ".cause, " row ".executor, " row ".owner, " row ".state"
#define SEARCH_TABLES \
    "CREATE TABLE recent_terms (total INTEGER PRIMARY KEY, entries BLOB);" \
    "CREATE TABLE term_segments (id INTEGER PRIMARY KEY, first_id INT, last_id INT);" \
    "CREATE TABLE terms (id INTEGER PRIMARY KEY, entries BLOB);" \
    "CREATE TABLE finished_counts (type TEXT, executor TEXT, owner TEXT, state INT, count INT," \
    " PRIMARY KEY (type, executor, owner, state)) WITHOUT ROWID;" \
    "INSERT INTO finished_counts SELECT type, executor, owner, state, sum(bit_count(bits)) FROM finished" \
    " GROUP BY 1, 2, 3, 4;" \
    "CREATE TABLE failures (id INTEGER PRIMARY KEY, cause INT, executor TEXT, owner TEXT, state INT, type TEXT," \
    " finished_at INT);" \
    "CREATE INDEX failures_by_cause ON failures (cause, executor, owner, state, finished_at);" \
    "CREATE TABLE failure_counts (cause INT, executor TEXT, owner TEXT, state INT, type TEXT, count INT," \
    " PRIMARY KEY (cause, executor, owner, state)) WITHOUT ROWID;" \
    "CREATE TRIGGER failure_added AFTER INSERT ON failures BEGIN INSERT INTO failure_counts" \
    " VALUES (" FAILURE_CLASS("new") ", new.type, 1) ON CONFLICT DO UPDATE SET count = count + 1; END;" \
    "CREATE TRIGGER failure_removed AFTER DELETE ON failures BEGIN" \
    " DELETE FROM failure_counts WHERE (cause, executor, owner, state, count) = (" FAILURE_CLASS("old") ", 1);" \
    " UPDATE failure_counts SET count = count - 1" \
    " WHERE (cause, executor, owner, state) = (" FAILURE_CLASS("old") "); END;" \
    "ALTER TABLE totals ADD unindexed_from INT;" \
    "UPDATE totals SET unindexed_from = (SELECT min(id) FROM tasks);"
/* clang-format on */

/* A step that has been released never changes. */
const char *const schema_steps[] = {
    "CREATE TABLE tasks (id INTEGER PRIMARY KEY, type TEXT, executor TEXT, owner TEXT, state INT, priority "
    "INT,"
    " submitted_at INT, due_at INT, batch INT, extras BLOB, after BLOB, payload BLOB);"
    "CREATE TABLE statuses (id INTEGER PRIMARY KEY, state INT, executor TEXT, due_at INT, finished_at INT,"
    " sequence INT, blocked INT, alone INT, attempts_used INT, interruptions INT, error TEXT, attempts BLOB,"
    " logs BLOB, result BLOB);"
    "CREATE INDEX reopened ON statuses (sequence) WHERE sequence IS NOT NULL AND state < 4;"
    "CREATE TABLE unfinished (span INTEGER PRIMARY KEY, bits INT);"
    "CREATE TABLE finished (type TEXT, executor TEXT, owner TEXT, state INT, span INT, second INT, bits INT,"
    " PRIMARY KEY (type, executor, owner, state, span, second)) WITHOUT ROWID;"
    "CREATE INDEX finished_by_age ON finished (state > 4, second, span);"
    "CREATE TABLE holds (id INTEGER PRIMARY KEY, count INT);"
    "CREATE TABLE batches (id INTEGER PRIMARY KEY, owner TEXT, total INT, succeeded INT, failed INT,"
    " timed_out INT, cancelled INT, discarded INT, finished_at INT);"
    "CREATE INDEX batches_by_age ON batches (finished_at);"
    "CREATE TABLE idempotency (key TEXT PRIMARY KEY, id INT, fingerprint BLOB, expires_at INT) WITHOUT ROWID;"
    "CREATE INDEX idempotency_by_age ON idempotency (expires_at);"
    "CREATE TABLE notes (name TEXT PRIMARY KEY, text TEXT) WITHOUT ROWID;"
    "CREATE TABLE totals (last_id INT, succeeded INT, failed INT, held INT, batches INT, probes INT);"
    "INSERT INTO totals VALUES (0, 0, 0, 0, 0, 0);",

    "ALTER TABLE tasks ADD fields BLOB;"
    "ALTER TABLE statuses ADD fields BLOB;"
    "CREATE TABLE blobs (id INTEGER PRIMARY KEY, padding BLOB, data BLOB);"
    "CREATE TABLE blob_users (id INTEGER PRIMARY KEY, count INT);"
    "CREATE TABLE key_holds (id INTEGER PRIMARY KEY);"
    "CREATE TABLE drafts (id INTEGER PRIMARY KEY, last_id INT);"
    "CREATE TABLE steps (task INT, signal INT, name TEXT, holds INT, head BLOB, value BLOB);"
    "CREATE UNIQUE INDEX steps_by_name ON steps (task, signal, name);"
    /* By version, so that schedules which fire together share their pages however many there are. */
    "CREATE TABLE schedule_states (version INTEGER PRIMARY KEY, name TEXT, state BLOB);"
    "CREATE TABLE schedules (name TEXT PRIMARY KEY, definition BLOB);"
    "INSERT INTO schedule_states (name, state) SELECT substr(name, 10), CAST(text || ' ' || coalesce("
    " (SELECT text FROM notes WHERE name = 'success/' || substr(n.name, 10)), 0) AS BLOB)"
    " FROM notes n WHERE name GLOB 'schedule/*';"
    "DELETE FROM notes WHERE name GLOB 'schedule/*' OR name GLOB 'success/*';" SEARCH_TABLES
    "ALTER TABLE totals ADD key_bytes INT;"
    "UPDATE totals SET key_bytes = (SELECT coalesce(sum(" KEY_BYTES(
        "key") "), 0) FROM idempotency);"
               "CREATE TRIGGER key_added AFTER INSERT ON idempotency"
               " BEGIN UPDATE totals SET key_bytes = key_bytes + " KEY_BYTES(
                   "new.key") "; END;"
                              "CREATE TRIGGER key_removed AFTER DELETE ON idempotency"
                              " BEGIN UPDATE totals SET key_bytes = key_bytes - " KEY_BYTES(
                                  "old.key") "; END;",
    NULL,
};

char *schema_path(const char *state_dir)
{
    return g_build_filename(state_dir, "taskd.db", NULL);
}

static int64_t latest_version(const char *const *steps)
{
    return g_strv_length((char **)steps);
}

static void bit_count(sqlite3_context *context, UNUSED int count, sqlite3_value **values)
{
    sqlite3_result_int(context, __builtin_popcountll((uint64_t)sqlite3_value_int64(values[0])));
}

/* All steps or none. */
static void migrate(struct db *db, const char *const *steps, int64_t version)
{
    if (!steps[version])
        return;
    if (!db->failure)
        db_record(db, sqlite3_create_function(db->handle, "bit_count", 1, SQLITE_UTF8, NULL, bit_count, NULL,
                                              NULL));
    db_script(db, "BEGIN IMMEDIATE");
    for (; steps[version]; version++)
        db_script(db, steps[version]);
    g_autofree char *stamp = g_strdup_printf("PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                                             APPLICATION_ID, (int)version);
    db_script(db, stamp);
    db_roll_back(db);
}

static bool flush_path(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool flushed = fsync(fd) == 0;
    close(fd);
    return flushed;
}

bool schema_name_is_free(const char *path, GError **error)
{
    return !g_file_test(path, G_FILE_TEST_EXISTS) ||
           error_set(error, ERROR_CONFLICT, "%s exists already; choose another name or remove it", path);
}

bool schema_install(const char *draft, const char *path, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(path);
    if (!schema_name_is_free(path, error))
        return false;
    if (!flush_path(draft) || rename(draft, path) != 0 || !flush_path(folder))
        return error_set(error, ERROR_UNAVAILABLE, "%s cannot be written: %s", path, g_strerror(errno));
    return true;
}

/* Under another name until it is whole, so that an empty or partial taskd.db always means damage. */
static bool create(const char *path, const char *const *steps, GError **error)
{
    g_autofree char *log = g_strconcat(path, "-wal", NULL);
    struct stat status;
    if (stat(log, &status) == 0 && status.st_size > 0)
        return error_set(
            error, ERROR_UNAVAILABLE,
            "%s is missing but its log is there; put it back, or remove %s to start with no tasks", path,
            log);

    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, ERROR_UNAVAILABLE, "%s cannot be created: %s", path, g_strerror(errno));
    close(fd);
    struct db *db = db_open(draft, true);
    db_script(db, "PRAGMA page_size = " G_STRINGIFY(
                      PAGE_BYTES) ";"
                                  "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
    migrate(db, steps, 0);
    db_script(db, "PRAGMA journal_mode = WAL");
    bool built = db_check(db, error);
    db_close(db);
    return built && schema_install(draft, path, error);
}

int64_t schema_recognise(struct db *db)
{
    int64_t version = db_number(db, "PRAGMA user_version");
    if (db_number(db, "PRAGMA application_id") != APPLICATION_ID || version < 1 ||
        db_number(db, "PRAGMA page_size") != PAGE_BYTES)
        db_record(db, SQLITE_NOTADB);
    return version;
}

/* Fails the connection unless this is a store that `steps` can read. */
static int64_t read_version(struct db *db, const char *const *steps)
{
    int64_t version = schema_recognise(db);
    if (version > latest_version(steps)) {
        g_autofree char *text = g_strdup_printf("it has format version %d, from a newer taskd, and this one "
                                                "reads up to version %d; upgrade taskd",
                                                (int)version, (int)latest_version(steps));
        db_fail(db, SQLITE_ERROR, text);
    }
    return db->failure ? 0 : version;
}

static void look_for_damage(struct db *db)
{
    if (db_number(db, "PRAGMA page_count") * PAGE_BYTES <= CHECKED_WHOLE_BYTES &&
        !db_number(db, "SELECT quick_check = 'ok' FROM pragma_quick_check LIMIT 1"))
        db_record(db, SQLITE_CORRUPT);
    if (db_number(db, "SELECT count(*) FROM totals") != 1)
        db_record(db, SQLITE_CORRUPT);
}

struct db *schema_open(const char *state_dir, const char *const *steps, GError **error)
{
    g_autofree char *path = schema_path(state_dir);
    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno == ENOENT && !create(path, steps, error))
            return NULL;
    } else if (status.st_size == 0) {
        /* SQLite would take it for a new database, and delete its log. */
        error_set(error, ERROR_UNAVAILABLE,
                  "%s is empty, so it is damaged; restore a backup, or move it away to start with no tasks",
                  path);
        return NULL;
    }
    /* A restored copy may be readable by others. SQLite gives its other files the mode of this one. */
    chmod(path, 0600);

    g_autoptr(db_connection) db = db_open(path, true);
    /* A file that is refused stays exactly as it was. */
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    int64_t version = read_version(db, steps);
    look_for_damage(db);
    db_script(db, "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0; "
                  "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -1024");
    if (!db_number(db, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"))
        db_script(db, "PRAGMA journal_mode = WAL");
    db_overwrite_deleted(db, true);
    migrate(db, steps, version);
    if (!db_check(db, error))
        return NULL;
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    return g_steal_pointer(&db);
}

struct db *schema_open_read_only(const char *state_dir, GError **error)
{
    g_autofree char *path = schema_path(state_dir);
    g_autoptr(db_connection) db = db_open(path, false);
    if (read_version(db, schema_steps) < latest_version(schema_steps))
        db_fail(db, SQLITE_ERROR, "it has an older format; start this taskd on it once, which updates it");
    return db_check(db, error) ? g_steal_pointer(&db) : NULL;
}
