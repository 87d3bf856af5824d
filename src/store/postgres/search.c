/* Searching. A step of a scan is one statement, which follows one index through each table of tasks. */
#include "base/id.h"
#include "store/postgres/postgres.h"

/* No batch's ids span more than this. */
#define BATCH_IDS_MAX (ID_STEP << 24)

/* clang-format off */
#define CLASS_MATCHES \
    "($1 IS NULL OR type = $1) AND ($2 IS NULL OR executor = $2) AND ($3 IS NULL OR owner = $3)"
#define STATE_MATCHES "($4 >> state) & 1 = 1 AND ($5 IS NULL OR cause = $5)"
/* Finding out why a task waits is the costly part. */
#define WAIT_MATCHES \
    "CASE WHEN $4 & 15 = 15 THEN true WHEN node <> 0 THEN $4 & 8 > 0 WHEN $4 & 6 = 0 AND wake_at IS NULL THEN false" \
    " ELSE ($4 >> taskd.state_of(wait)) & 1 = 1 END"
#define WANTS_FINISHED "$4 > 15"
#define WANTS_UNFINISHED "$4 & 15 > 0"

#define RECORD_MATCHES \
    CLASS_MATCHES " AND id >= $6 AND ($9 IS NULL OR batch = $9) AND ($10 IS NULL OR key_digest = $10)" \
    " AND $11 IN (0, group_id) AND ($12 IS NULL OR parent = $12)" \
    " AND ($13 IS NULL OR position((SELECT taskd.string_field(12, $13)) IN " OWN_OR_BATCHS(fields) ") > 0)" \
    " AND (cardinality($14) = 0 OR (SELECT bool_and(position('\\x0a' || line || '\\x0a' IN '\\x0a' || " \
                                    OWN_OR_BATCHS(context) " || '\\x0a') > 0) FROM unnest($14) line))" \
    " AND ($15 IS NULL OR strpos(error, $15) > 0)" \
    " AND ($16 IS NULL OR submitted_at >= $16) AND ($17 IS NULL OR submitted_at <= $17)"

/* Gives the tasks that match among the next $8, and the last of those in any case. */
#define SCAN(finished_source, unfinished_source) \
    "SELECT id, matches, n = $8, cause, type, finished_at FROM (SELECT *, row_number() OVER () AS n FROM (" \
    "(SELECT id, " STATE_MATCHES " AND " RECORD_MATCHES " AS matches, cause, type, finished_at" \
    " FROM taskd.finished t WHERE " WANTS_FINISHED " AND " finished_source " LIMIT $8) UNION ALL " \
    "(SELECT id, " RECORD_MATCHES " AND " WAIT_MATCHES ", NULL, type, NULL" \
    " FROM taskd.unfinished t WHERE " WANTS_UNFINISHED " AND " unfinished_source " LIMIT $8)" \
    " ORDER BY id DESC LIMIT $8) examined) numbered WHERE matches OR n = $8"

/* A batch's ids follow its own. */
#define HIGHEST "least($7, (SELECT b.id + 256::bigint * total FROM taskd.batch b WHERE b.id = $9))"
#define BY_ID "id BETWEEN $6 AND " HIGHEST " ORDER BY id DESC"
#define AMONG_IDS "id = ANY ($18)"
/* Written without an equality, so that the planner cannot choose the primary key instead. */
#define BY(column, value) \
    #column " >= " value " AND (" #column ", id) <= (" value ", " HIGHEST ") ORDER BY " #column " DESC, id DESC"
#define BY_KEY "octet_length(key_digest) > 0 AND " BY(key_digest, "$10")
#define BY_GROUP "group_id > 0 AND " BY(group_id, "$11")
/* clang-format on */

static bool takes_context_index(const struct task_filter *filter)
{
    return filter->contexts[0] && !filter->parent && !filter->key;
}

/* Of several indexes it takes the one that is likely to have the fewest tasks. */
static const char *scan_statement(const struct task_filter *filter)
{
    if (takes_context_index(filter))
        return SCAN(AMONG_IDS, AMONG_IDS);
    if (filter->parent)
        return SCAN(BY(parent, "$12"), BY(parent, "$12"));
    if (filter->key)
        return SCAN(BY_KEY, BY_KEY);
    if (filter->group)
        return SCAN(BY_GROUP, BY_GROUP);
    if (filter->cause)
        return SCAN(BY(cause, "$5"), "false");
    /* Only a literal lets the plan use the index finished_unsuccessful. */
    return filter->states & 1U << STATE_SUCCEEDED ? SCAN(BY_ID, BY_ID) : SCAN("state <> 4 AND " BY_ID, BY_ID);
}

static bool find_by_context(struct backend *backend, const char *line, struct candidates *candidates,
                            GError **error)
{
    AUTO_PACK arguments = {0};
    pack_string_as_data(&arguments, line);
    pack_bigint(&arguments, (int64_t)candidates->highest);
    pack_bigint(&arguments, (int64_t)candidates->max);
    pack_bigint(&arguments, (int64_t)MIN(candidates->highest + BATCH_IDS_MAX, INT64_MAX));
    g_autoptr(PGresult) runs = postgres_read(
        postgres_of(backend),
        "SELECT first_id, last_id FROM taskd.context_index WHERE term = (SELECT taskd.context_terms($1))"
        " AND first_id <= $2 AND last_id <= $4 ORDER BY last_id DESC LIMIT $3",
        &arguments, error);
    for (struct row row = {runs, 0}; runs && row.number < PQntuples(runs); row.number++)
        candidates_add_run(candidates,
                           (struct id_run){(uint64_t)cell_number(row, 0), (uint64_t)cell_number(row, 1)});
    candidates_trim(candidates);
    return runs != NULL;
}

/* The first five arguments. */
static void pack_class(struct pack *pack, const struct task_filter *filter)
{
    pack_text(pack, filter->type);
    pack_text(pack, filter->executor);
    pack_text(pack, filter->owner);
    pack_int(pack, (int32_t)filter->states);
    pack_optional_bigint(pack, (int64_t)filter->cause);
}

static PGresult *examine(struct backend *backend, const struct task_filter *filter,
                         const struct candidates *candidates, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_class(&arguments, filter);
    pack_bigint(&arguments, (int64_t)candidates->lowest);
    pack_bigint(&arguments, (int64_t)candidates->highest);
    pack_bigint(&arguments, (int64_t)candidates->max);
    pack_optional_bigint(&arguments, (int64_t)filter->batch);
    pack_digest(&arguments, filter->key);
    pack_group(&arguments, filter->group);
    pack_optional_bigint(&arguments, (int64_t)filter->parent);
    pack_string_as_data(&arguments, filter->schedule);
    pack_begin_array(&arguments, OID_BYTEA);
    for (size_t i = 0; i < FILTER_CONTEXTS_MAX && filter->contexts[i]; i++)
        pack_string_as_data(&arguments, filter->contexts[i]);
    pack_end(&arguments);
    pack_text(&arguments, filter->error);
    pack_optional_bigint(&arguments, filter->since);
    pack_optional_bigint(&arguments, filter->until);
    pack_ids(&arguments, candidates->ids);
    return postgres_read(postgres_of(backend), scan_statement(filter), &arguments, error);
}

static struct hit hit_from(struct row row, int cause_column, bool with_cause)
{
    struct hit hit = {.id = (uint64_t)cell_number(row, 0)};
    if (with_cause) {
        hit.cause = (uint64_t)cell_number(row, cause_column);
        hit.type = g_intern_string(cell_data(row, cause_column + 1));
        hit.finished_at = cell_number(row, cause_column + 2);
    }
    return hit;
}

bool postgres_scan(struct backend *backend, struct scan *scan, GError **error)
{
    enum { ID, MATCHES, IS_LAST, CAUSE };
    const struct task_filter *filter = &scan->filter;
    struct candidates candidates = candidates_for(scan);
    uint64_t lowest = candidates.lowest = MAX(candidates.lowest, filter->batch + 1);
    g_autoptr(PGresult) result = NULL;
    if (!takes_context_index(filter) || find_by_context(backend, filter->contexts[0], &candidates, error))
        result = examine(backend, filter, &candidates, error);
    candidates_finish(&candidates, scan);
    for (struct row row = {result, 0}; result && row.number < PQntuples(result); row.number++) {
        struct hit hit = hit_from(row, CAUSE, scan->with_causes);
        if (cell_number(row, MATCHES))
            g_array_append_val(scan->hits, hit);
        if (cell_number(row, IS_LAST)) {
            scan->filter.before = hit.id;
            scan->ended = hit.id <= lowest;
        }
    }
    return result != NULL;
}

/* In one statement, so that a task that ends meanwhile counts once. */
bool postgres_count(struct backend *backend, const struct count_request *request, struct tally *tally,
                    GError **error)
{
    enum { EXAMPLE, TOTAL, COUNT, CAUSE };
    AUTO_PACK arguments = {0};
    pack_class(&arguments, request->filter);
    pack_bigint(&arguments, (int64_t)request->failures_max);
    /* clang-format off */
    g_autoptr(PGresult) result = postgres_read(
        postgres_of(backend),
        "WITH class AS (SELECT cause, type, executor, owner, state, sum(count)::bigint AS count"
        "               FROM taskd.finished_count WHERE " CLASS_MATCHES " AND " STATE_MATCHES " GROUP BY 1, 2, 3, 4, 5),"
        "largest AS (SELECT cause, type, sum(count)::bigint AS count, array_agg(executor) AS executors,"
        "                   array_agg(owner) AS owners, array_agg(state) AS states"
        "            FROM class WHERE count > 0 GROUP BY 1, 2 ORDER BY 3 DESC LIMIT $6) "
        "SELECT latest.id, total, count, cause, type, latest.finished_at "
        "FROM (SELECT ((SELECT coalesce(sum(count), 0) FROM class) + coalesce(sum(tasks), 0))::bigint AS total"
        "      FROM taskd.count_waits($1) WHERE " WANTS_UNFINISHED " AND " CLASS_MATCHES
        "        AND ($4 >> taskd.state_of(wait)) & 1 = 1) totals "
        "LEFT JOIN largest l ON true LEFT JOIN LATERAL ("
        "    SELECT f.* FROM unnest(executors, owners, states) c (executor, owner, state), LATERAL ("
        "        SELECT id, finished_at FROM taskd.finished"
        "        WHERE (cause, executor, coalesce(owner, ''), state) = (l.cause, c.executor, c.owner, c.state)"
        "        ORDER BY finished_at DESC, id DESC LIMIT 1) f"
        "    ORDER BY finished_at DESC, id DESC LIMIT 1) latest ON true",
        &arguments, error);
    /* clang-format on */
    if (!result)
        return false;
    uint64_t count = tally->count + (uint64_t)cell_number((struct row){result, 0}, TOTAL);
    for (struct row row = {result, 0}; row.number < PQntuples(result) && !cell_is_null(row, CAUSE);
         row.number++) {
        struct hit latest = hit_from(row, CAUSE, true);
        tally_add(tally, &latest, (uint64_t)cell_number(row, COUNT));
    }
    tally->count = count;
    return true;
}

bool postgres_read_previews(struct backend *backend, GPtrArray *records, GError **error)
{
    AUTO_PACK arguments = {0};
    pack_begin_array(&arguments, OID_BIGINT);
    for (unsigned i = 0; i < records->len; i++)
        pack_bigint(&arguments, (int64_t)((const struct record *)records->pdata[i])->id);
    pack_end(&arguments);
    pack_int(&arguments, PREVIEW_BYTES + 1);
    g_autoptr(PGresult) result =
        postgres_read(postgres_of(backend),
                      "SELECT (SELECT substr(coalesce(payload, taskd.result_of(payload_from)), 1, $2)"
                      "        FROM taskd.every_task WHERE id = wanted.id LIMIT 1) "
                      "FROM unnest($1) WITH ORDINALITY wanted (id, n) ORDER BY n",
                      &arguments, error);
    for (struct row row = {result, 0}; result && row.number < PQntuples(result); row.number++) {
        struct record *record = records->pdata[row.number];
        record->payload = record->payload ?: g_bytes_new(cell_data(row, 0), cell_size(row, 0));
    }
    return result != NULL;
}
