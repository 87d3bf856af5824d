/*
 * Each commit has a serial number, and leaves a receipt in the same transaction. When a connection breaks
 * with a commit in flight, a new one first ends the old one on the server, so that its fate is fixed, and
 * then reads the receipt. If the database stays away the writes are WRITE_UNSETTLED, and the receipt is read
 * later for the sake of those that insist.
 */
#include "base/clock.h"
#include "store/postgres/changes.h"

#define GROUP_BYTES (32 << 20)
#define GROUP_WRITES 10000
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

static void mark_evictions(struct row row, const GPtrArray *writes)
{
    g_autoptr(GArray) refusals = cell_numbers(row, 1);
    for (guint i = 0; i < refusals->len; i++) {
        uint64_t number = ~g_array_index(refusals, uint64_t, i);
        if (number < writes->len)
            ((struct store_write *)writes->pdata[number])->evicted = true;
    }
}

/* The receipt of commit `serial`: no row if it did not happen. */
static PGresult *fetch_receipt(struct postgres *postgres, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    if (!link_do(&postgres->writer, "SELECT taskd.hang_up($1, 'writer')", &arguments, error))
        return NULL;
    pack_bigint(&arguments, postgres->serial);
    return link_run(&postgres->writer,
                    "SELECT conflicts, refusals FROM taskd.receipt WHERE node = $1 AND serial = $2",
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
        write->result = WRITE_UNSETTLED;
        g_ptr_array_add(postgres->doubted, write->insists ? write : NULL);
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

/* NULL on failure, and no row if it is worth another try. */
static PGresult *try_once(struct group *group, const struct pack *arguments, GError **error)
{
    struct postgres *postgres = group->postgres;
    struct link *link = &postgres->writer;
    PGresult *answer =
        group->entangled
            ? link_run(link, "SELECT * FROM taskd.write($1, $2, true, $3, $4, $5, $6)", arguments, error)
            : link_run(link,
                       "SELECT * FROM taskd.write($1, $2, false, $3, $4, $5, $6) "
                       "WHERE conflicts IS NOT NULL",
                       arguments, error);
    if (link->contended)
        return PQmakeEmptyPGresult(NULL, PGRES_TUPLES_OK);
    if (link->in_doubt && !(answer = await_receipt(postgres)))
        begin_doubt(postgres, group->writes);
    return answer;
}

static bool commit_group(struct group *group, GError **error)
{
    struct postgres *postgres = group->postgres;
    g_autoptr(GPtrArray) writes = group->writes;
    AUTO_PACK arguments = {0};
    pack_int(&arguments, postgres->database.node);
    pack_bigint(&arguments, ++postgres->serial);
    group_pack(group, &arguments);
    if (writes->len == 0)
        return true;

    /* The first try may end with no error and no row; later ones are entangled, and so end with either. */
    g_autoptr(GError) cause = NULL;
    for (int tries = 0; tries < TRIES; tries++, group->entangled = true) {
        g_clear_error(&cause);
        g_autoptr(PGresult) answer = try_once(group, &arguments, &cause);
        if (!answer)
            break;
        if (PQntuples(answer) == 0)
            continue;
        g_autoptr(GByteArray) results = read_results((struct row){answer, 0}, writes->len);
        mark_evictions((struct row){answer, 0}, writes);
        struct backlog growth = {0};
        for (guint i = 0; i < writes->len; i++) {
            struct store_write *write = writes->pdata[i];
            write->result = results->data[i];
            growth.tasks -= write->evicted;
            if (write->result == WRITE_DONE)
                growth = growth_with(growth, write);
        }
        postgres->unfinished += growth.tasks;
        postgres->unfinished_bytes += growth.bytes;
        return true;
    }
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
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
    struct backlog growth = growth_with(group->growth, write);
    write->result = WRITE_FAILED;
    if (write->insists || growth.tasks <= group->growth.tasks)
        return false;
    if (postgres->unfinished + growth.tasks > postgres->unfinished_limit)
        write->result = WRITE_TOO_MANY;
    else if (postgres->unfinished_bytes + growth.bytes > postgres->settings.max_size_bytes)
        write->result = WRITE_FULL;
    return write->result != WRITE_FAILED;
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
    bool well = end_doubt(postgres, error);
    for (struct store_write *write = writes; well && write;) {
        struct group group;
        group_begin(&group, postgres);
        for (; write && group.writes->len < GROUP_WRITES && group_size(&group) < GROUP_BYTES;
             write = write->next)
            if (!decide_early(&group, write))
                group_add(&group, write);
        well = commit_group(&group, error);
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
