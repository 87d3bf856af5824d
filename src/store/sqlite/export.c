/* Copies of a whole store, made by a command and not by the daemon. Each reads one snapshot. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "store/backend.h"
#include "store/sqlite/rows.h"
#include "store/sqlite/schema.h"

bool sqlite_exists(const char *state_dir)
{
    g_autofree char *path = schema_path(state_dir);
    return access(path, R_OK) == 0;
}

static bool export_batches(struct db *db, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(sqlite3_stmt) rows = db_query(db, "SELECT " BATCH_COLUMNS " FROM batches ORDER BY id");
    for (struct batch_record batch; rows_next_batch(db, rows, &batch);)
        if (!visitor->batch(&batch, visitor->context, error))
            return false;
    return true;
}

static bool export_tasks(struct db *db, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(sqlite3_stmt) rows = rows_select(db, 0, INT64_MAX, PARTS_TO_RUN | PART_RESULT | PART_SIGNALS);
    bool going = true;
    for (struct record *record; going && (record = rows_next(db, rows)); record_free(record))
        going = visitor->task(record, visitor->context, error);
    return going;
}

static bool export_idempotency(struct db *db, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(sqlite3_stmt) rows = db_query(db, "SELECT id, fingerprint, key, expires_at FROM idempotency");
    for (struct idempotency idempotency; rows_next_idempotency(db, rows, &idempotency);) {
        idempotency.key = (char *)column_text(rows, 2);
        if (!visitor->idempotency(&idempotency, sqlite3_column_int64(rows, 3), visitor->context, error))
            return false;
    }
    return true;
}

static bool export_metadata(struct db *db, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(sqlite3_stmt) rows = db_query(db, "SELECT name, text FROM notes");
    while (db_next(db, rows))
        if (!visitor->metadata(column_text(rows, 0), column_text(rows, 1), visitor->context, error))
            return false;
    return true;
}

static bool export_schedules(struct db *db, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(GPtrArray) schedules = rows_get_schedules(db);
    for (unsigned i = 0; i < schedules->len; i++)
        if (!visitor->schedule(schedules->pdata[i], visitor->context, error))
            return false;
    return true;
}

bool sqlite_export(const char *state_dir, const struct store_visitor *visitor, GError **error)
{
    g_autoptr(db_connection) db = schema_open_read_only(state_dir, error);
    if (!db)
        return false;
    db_run(db, "BEGIN");
    return export_batches(db, visitor, error) && export_tasks(db, visitor, error) &&
           export_idempotency(db, visitor, error) && export_metadata(db, visitor, error) &&
           export_schedules(db, visitor, error) && db_check(db, error);
}

bool sqlite_backup(const char *state_dir, const char *file, GError **error)
{
    /* Any version will do: a backup is most wanted just before an upgrade. */
    g_autofree char *source = schema_path(state_dir);
    g_autoptr(db_connection) db = db_open(source, false);
    schema_recognise(db);
    if (!db_check(db, error) || !schema_name_is_free(file, error))
        return false;

    g_autofree char *path = g_canonicalize_filename(file, NULL);
    g_autofree char *draft = g_strconcat(path, ".XXXXXX", NULL);
    int fd = g_mkstemp_full(draft, O_WRONLY | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, ERROR_UNAVAILABLE, "%s cannot be created: %s", file, g_strerror(errno));
    close(fd);
    db_run(db, "VACUUM INTO ?", TEXT(draft));
    bool done = db->failure ? error_set(error, ERROR_UNAVAILABLE, "%s cannot be copied to %s: %s", source,
                                        file, db->failure_text)
                            : schema_install(draft, path, error);
    unlink(draft);
    return done;
}
