/*
 * Each commit has a serial number, and leaves a receipt in the same transaction. When a connection breaks
 * with a commit in flight, a new one first ends the old one on the server, so that its fate is fixed, and
 * then reads the receipt. If the database stays away the writes are WRITE_UNSETTLED, and the receipt is read
 * later for the sake of those that must persist.
 */
#include "base/clock.h"
#include "store/postgres/changes.h"

#define GROUP_BYTES (32 << 20)
#define GROUP_ROWS 5000
#define STAGE_BYTES (1 << 20)
#define TRIES 4
#define SETTLE_US (3 * G_USEC_PER_SEC)
#define SETTLE_PAUSE_US 100000

/* An enum write_result for each write, from a row that starts with `conflicts` and `refusals`. */
static GByteArray *read_results(struct row row, size_t count)
{
    GByteArray *results = g_byte_array_set_size(g_byte_array_new(), (guint)count);
    for (size_t i = 0; i < count; i++)
        results->data[i] = WRITE_DONE;
    for (int column = 0; column < 2; column++) {
        g_autoptr(GArray) numbers = cell_numbers(row, column);
        for (guint i = 0; numbers && i < numbers->len; i++)
            if (g_array_index(numbers, uint64_t, i) < count)
                results->data[g_array_index(numbers, uint64_t, i)] =
                    column == 0 ? WRITE_CONFLICT : WRITE_QUEUE_FULL;
    }
    return results;
}

/*
 * The receipt of commit `serial`: no row if it did not happen. A commit that is only visible may still be
 * waiting for a synchronous standby. Writing to its receipt waits for the standby too.
 */
static PGresult *fetch_receipt(struct postgres *postgres, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_bigint(&arguments, postgres->serial);
    return link_run(&postgres->writer,
                    "UPDATE taskd.receipt SET serial = serial WHERE node = $1 AND serial = $2 "
                    "RETURNING conflicts, refusals, NULL::int[], twins",
                    &arguments, error);
}

static PGresult *await_receipt(struct postgres *postgres)
{
    int64_t deadline = clock_steady_us() + SETTLE_US;
    PGresult *receipt;
    while (!(receipt = fetch_receipt(postgres, NULL)) && clock_steady_us() < deadline)
        g_usleep(SETTLE_PAUSE_US);
    return receipt;
}

static void begin_doubt(struct postgres *postgres, const GPtrArray *writes)
{
    postgres->doubted = g_ptr_array_sized_new(writes->len);
    for (guint i = 0; i < writes->len; i++) {
        struct store_write *write = writes->pdata[i];
        write->result = write->result == WRITE_PARTIAL ? WRITE_PARTIAL : WRITE_UNSETTLED;
        g_ptr_array_add(postgres->doubted, write->must_persist ? write : NULL);
    }
}

static bool end_doubt(struct postgres *postgres, GError **error)
{
    if (!postgres->doubted)
        return true;
    g_autoptr(PGresult) receipt = fetch_receipt(postgres, error);
    if (!receipt)
        return false;
    g_autoptr(GPtrArray) writes = g_steal_pointer(&postgres->doubted);
    if (PQntuples(receipt) == 0)
        return true;
    g_autoptr(GByteArray) results = read_results((struct row){receipt, 0}, writes->len);
    for (guint i = 0; i < writes->len; i++)
        if (writes->pdata[i])
            g_hash_table_insert(postgres->settled, writes->pdata[i], GINT_TO_POINTER(results->data[i]));
    return true;
}

#define WRITE(exclusive) \
    "SELECT * FROM taskd.write($1, $2, " exclusive ", $3, $4, $5) WHERE conflicts IS NOT NULL"

/* NULL on failure, and no row if it is worth another try. */
static PGresult *try_once(struct group *group, const struct pack *arguments, GError **error)
{
    struct postgres *postgres = group->postgres;
    struct link *link = &postgres->writer;
    PGresult *answer = link_run(link, group->exclusive ? WRITE("true") : WRITE("false"), arguments, error);
    if (link->contended)
        return PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
    if (link->in_doubt && !(answer = await_receipt(postgres)))
        begin_doubt(postgres, group->writes);
    return answer;
}

static void take_twins(struct row answer, const GPtrArray *writes)
{
    g_autoptr(GArray) pairs = cell_numbers(answer, 3);
    for (guint i = 0; pairs && i + 1 < pairs->len; i += 2) {
        struct store_write *write = writes->pdata[g_array_index(pairs, uint64_t, i)];
        write->twin = g_array_index(pairs, uint64_t, i + 1);
        write->result = WRITE_DUPLICATE;
    }
}

static void take_results(struct postgres *postgres, struct row answer, const GPtrArray *writes)
{
    g_autoptr(GByteArray) results = read_results(answer, writes->len);
    g_autoptr(GArray) evictions = cell_numbers(answer, 2);
    struct backlog growth = {0};
    for (guint i = 0; evictions && i < evictions->len; i++, growth.tasks--)
        ((struct store_write *)writes->pdata[g_array_index(evictions, uint64_t, i)])->evicted = true;
    for (guint i = 0; i < writes->len; i++) {
        struct store_write *write = writes->pdata[i];
        const struct change *batch = write_batch(write);
        if (results->data[i] == WRITE_DONE) {
            growth = growth_with(growth, write);
            write->result = batch && batch->count > STEP ? WRITE_PARTIAL : WRITE_DONE;
        } else {
            /* The step that expands a batch conflicts once no part is left. */
            write->result = write->result == WRITE_PARTIAL ? WRITE_DONE : results->data[i];
        }
    }
    take_twins(answer, writes);
    postgres->growths[postgres->serial % GROWTHS_KEPT] = growth;
    postgres->backlog.tasks += growth.tasks;
    postgres->backlog.bytes += growth.bytes;
}

static void adopt_count(struct postgres *postgres)
{
    pthread_mutex_lock(&postgres->lock);
    if (postgres->counted_at) {
        postgres->backlog = postgres->counted;
        for (int64_t i = MAX(postgres->counted_at, postgres->serial + 1 - GROWTHS_KEPT);
             i <= postgres->serial; i++) {
            postgres->backlog.tasks += postgres->growths[i % GROWTHS_KEPT].tasks;
            postgres->backlog.bytes += postgres->growths[i % GROWTHS_KEPT].bytes;
        }
    }
    postgres->counted_at = 0;
    pthread_mutex_unlock(&postgres->lock);
}

static bool commit_group(struct group *group, GError **error)
{
    struct postgres *postgres = group->postgres;
    g_autoptr(GPtrArray) writes = group->writes;
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_bigint(&arguments, ++postgres->serial);
    postgres->growths[postgres->serial % GROWTHS_KEPT] = (struct backlog){0};
    group_pack(group, &arguments);
    if (writes->len == 0)
        return true;

    /* The first try may end with no error and no row; later ones are exclusive, and so end with either. */
    g_autoptr(GError) cause = NULL;
    for (int tries = 0; tries < TRIES; tries++, group->exclusive = true) {
        g_clear_error(&cause);
        g_autoptr(PGresult) answer = try_once(group, &arguments, &cause);
        if (!answer)
            break;
        if (PQntuples(answer) == 0)
            continue;
        take_results(postgres, (struct row){answer, 0}, writes);
        return true;
    }
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* A duplicate needs no room, so it is answered as one even where there is none. */
static void look_for_twin(struct postgres *postgres, struct store_write *write)
{
    const struct change *last = &write->changes[write->count - 1];
    if (last->kind != CHANGE_INSERT || !last->record->unique || last->record->on_conflict != CONFLICT_KEEP)
        return;
    AUTO_PACK arguments = {0};
    pack_text(&arguments, last->record->type);
    pack_text(&arguments, last->record->owner);
    pack_digest(&arguments, last->record->unique);
    g_autoptr(PGresult) result =
        link_run(&postgres->writer, "SELECT taskd.oldest_twin($1, $2, $3)", &arguments, NULL);
    write->twin = result ? (uint64_t)cell_number((struct row){result, 0}, 0) : 0;
    if (write->twin)
        write->result = WRITE_DUPLICATE;
}

/* Whether the write needs no sending. */
static bool decide_early(const struct group *group, struct store_write *write)
{
    struct postgres *postgres = group->postgres;
    void *result;
    if (write->result == WRITE_UNSETTLED &&
        g_hash_table_steal_extended(postgres->settled, write, NULL, &result)) {
        write->result = (enum write_result)GPOINTER_TO_INT(result);
        return true;
    }
    if (write->result == WRITE_PARTIAL && !write->progress)
        return false;
    if (write->result != WRITE_PARTIAL)
        write->progress = 0;
    write->result = WRITE_FAILED;
    struct backlog growth = growth_with(group->growth, write);
    if ((write->must_persist && !write_batch(write)) || growth.tasks <= group->growth.tasks)
        return false;
    if (postgres->backlog.tasks + growth.tasks > postgres->unfinished_limit)
        write->result = WRITE_TOO_MANY;
    else if (postgres->backlog.bytes + growth.bytes > postgres->settings.max_size_bytes)
        write->result = WRITE_FULL;
    if (write->result != WRITE_FAILED)
        look_for_twin(postgres, write);
    return write->result != WRITE_FAILED;
}

/*
 * Sends the next parts of a large batch ahead of the commit that makes it exist. False if that commit must
 * wait: the write is then WRITE_PARTIAL with its `progress` in lines, or WRITE_FAILED with an error.
 */
static bool stage_parts(struct postgres *postgres, struct store_write *write, GError **error)
{
    const struct change *batch = write_batch(write);
    if (!batch || batch->count <= STEP || write->result == WRITE_PARTIAL)
        return true;
    AUTO_PACK arguments = {0};
    pack_begin_array(&arguments, postgres->database.row_types[ROW_RECORD]);
    size_t line =
        pack_parts(&arguments, &postgres->database, 0, batch, MAX(write->progress, STEP), STAGE_BYTES);
    pack_end(&arguments);
    if (!link_do(&postgres->writer, "SELECT taskd.stage_parts($1)", &arguments, error))
        return false;
    write->progress = line < batch->count ? line : 0;
    if (write->progress)
        write->result = WRITE_PARTIAL;
    return !write->progress;
}

/* A claim ends once its outcome is stored or refused. */
static void update_holdings(struct postgres *postgres, const struct store_write *writes)
{
    pthread_mutex_lock(&postgres->lock);
    for (const struct store_write *write = writes; write; write = write->next) {
        if (write->changes[0].kind != CHANGE_UPDATE)
            continue;
        const struct record *record = write->changes[0].record;
        struct holding *holding = g_hash_table_lookup(postgres->held, &record->id);
        if (!holding || holding->fence != record->fence)
            continue;
        holding->storing = true;
        if (write->result == WRITE_DONE || write->result == WRITE_CONFLICT)
            g_hash_table_remove(postgres->held, holding);
    }
    pthread_mutex_unlock(&postgres->lock);
}

bool postgres_commit(struct backend *backend, struct store_write *writes, GError **error)
{
    struct postgres *postgres = postgres_of(backend);
    update_holdings(postgres, writes);
    adopt_count(postgres);
    bool well = end_doubt(postgres, error);
    for (struct store_write *write = writes; well && write;) {
        struct group group;
        group_begin(&group, postgres);
        GError *cause = NULL;
        for (; write && !cause && group.rows < GROUP_ROWS && group_size(&group) < GROUP_BYTES;
             write = write->next)
            if (!decide_early(&group, write) && stage_parts(postgres, write, &cause))
                group_add(&group, write);
        well = commit_group(&group, cause ? NULL : error) && !cause;
        if (cause)
            g_propagate_error(error, cause);
    }
    update_holdings(postgres, writes);
    return well;
}

bool postgres_probe(struct backend *backend, GError **error)
{
    struct postgres *postgres = postgres_of(backend);
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    return end_doubt(postgres, error) &&
           link_do(&postgres->writer, "UPDATE taskd.receipt SET serial = serial WHERE node = $1", &arguments,
                   error);
}
