/*
 * What the store costs, in CPU time, with retention full and pruning at work.
 *
 *   store FOLDER [RECORDS]
 *
 * FOLDER must be empty, and on the disk to be measured.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/id.h"
#include "store/backend.h"

#define PAYLOAD_BYTES 100
#define BATCH_SIZE 1000
#define GROUP_SIZE 32

static struct backend *backend;
static struct record submitted, finished;
static struct span lines[BATCH_SIZE];

static double cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void report(const char *what, double started_us, size_t count)
{
    printf("%-52s %9.2f us\n", what, (cpu_us() - started_us) / (double)count);
}

static struct store_write writes[BATCH_SIZE + GROUP_SIZE];
static struct record records[G_N_ELEMENTS(writes)];
static size_t gathered;

static struct record *gather(enum change_kind kind, const struct record *model, uint64_t id)
{
    struct record *record = &records[gathered];
    *record = *model;
    record->id = record->sequence = id;
    writes[gathered] = (struct store_write){.count = 1, .changes = {{.kind = kind, .record = record}}};
    if (gathered > 0)
        writes[gathered - 1].next = &writes[gathered];
    gathered++;
    return record;
}

/* As the writer thread would. */
static void commit(void)
{
    int64_t again_ms;
    INVARIANT(backend->methods->commit(backend, writes, NULL) && writes[0].result == WRITE_DONE);
    INVARIANT(backend->methods->maintain(backend, true, &again_ms, NULL));
    gathered = 0;
    submitted.submitted_at = finished.finished_at = clock_wall_ms();
}

/* Each commit has the next group's submissions and the last group's outcomes. */
static void run_singly(size_t count, size_t group)
{
    uint64_t running[GROUP_SIZE] = {0};
    for (size_t done = 0; done <= count; done += group) {
        for (size_t i = 0; i < group; i++) {
            if (running[i])
                gather(CHANGE_UPDATE, &finished, running[i]);
            if (done < count)
                running[i] = gather(CHANGE_INSERT, &submitted, id_take(1))->id;
        }
        commit();
    }
}

static uint64_t submit_batch(void)
{
    uint64_t batch = id_take(BATCH_SIZE + 1);
    gather(CHANGE_INSERT_BATCH, &submitted, batch)->batch = batch;
    writes[gathered - 1].changes[0].lines = lines;
    writes[gathered - 1].changes[0].count = BATCH_SIZE;
    commit();
    return batch;
}

static void finish_batch(uint64_t batch, bool reading)
{
    for (size_t i = 1; i <= BATCH_SIZE; i++) {
        uint64_t id = batch + i * ID_STEP;
        if (reading)
            record_free(backend->methods->get(backend, id, PART_PAYLOAD | PART_LOGS, NULL));
        gather(CHANGE_UPDATE, &finished, id)->batch = batch;
        if (i % (BATCH_SIZE / 4) == 0)
            commit();
    }
}

static void skip_task(const struct record *record UNUSED)
{
}

static void time_backlog(size_t count)
{
    size_t batch_count = count / BATCH_SIZE;
    g_autofree uint64_t *batches = g_new(uint64_t, batch_count);
    for (size_t i = 0; i < batch_count; i++)
        batches[i] = submit_batch();

    struct store_recovery recovery = {.task = skip_task};
    g_autofree char *what = g_strdup_printf("recovering one of %zu tasks", count);
    double started_us = cpu_us();
    INVARIANT(backend->methods->recover(backend, &recovery, NULL));
    report(what, started_us, count);

    started_us = cpu_us();
    for (size_t i = 0; i < batch_count; i++)
        finish_batch(batches[i], true);
    report("reading, finishing and pruning one of them", started_us, count);
}

static void open_store(const struct settings *settings)
{
    g_autoptr(GError) error = NULL;
    backend = sqlite_backend_open(settings, &error);
    if (!backend) {
        fprintf(stderr, "%s\n", error->message);
        exit(1);
    }
    backend->methods->configure(backend, &settings->store);
}

static void make_models(void)
{
    static const char payload[PAYLOAD_BYTES] = "payload";
    static struct attempt attempt = {1, OUTCOME_SUCCEEDED, .thread = "task-1", .plugin = "demo@3fa9c2"};
    attempt.started_at = attempt.finished_at = clock_wall_ms();
    for (size_t i = 0; i < BATCH_SIZE; i++)
        lines[i] = (struct span){payload, sizeof payload};
    submitted = (struct record){.type = g_intern_string("noop"),
                                .executor = g_intern_string(DEFAULT_EXECUTOR),
                                .state = STATE_QUEUED,
                                .payload = g_bytes_new_static(payload, sizeof payload)};
    finished = submitted;
    finished.state = STATE_SUCCEEDED;
    finished.attempts = &attempt;
    finished.attempt_count = finished.attempts_used = 1;
}

int main(int argc, char **argv)
{
    size_t kept = argc > 2 ? strtoul(argv[2], NULL, 10) : 1000000,
           count = kept / 10 / BATCH_SIZE * BATCH_SIZE;
    if (argc < 2 || count == 0 || sqlite_exists(argv[1])) {
        fprintf(stderr, "usage: store EMPTY-FOLDER [RECORDS, at least 10000]\n");
        return 2;
    }
    struct settings settings = {.state_dir = argv[1],
                                .store = {.keep_succeeded_ms = IDEMPOTENCY_MS,
                                          .keep_failed_ms = IDEMPOTENCY_MS,
                                          .keep_at_most = (int)kept,
                                          .max_size_bytes = INT64_C(10) << 30}};
    open_store(&settings);
    make_models();
    id_start(0, 0);
    for (size_t i = 0; i <= kept / BATCH_SIZE; i++)
        finish_batch(submit_batch(), false);

    double started_us = cpu_us();
    run_singly(count * 2, GROUP_SIZE);
    report("a task, " G_STRINGIFY(GROUP_SIZE) " to a commit", started_us, count * 2);
    started_us = cpu_us();
    run_singly(count / 50, 1);
    report("a task, one to a commit", started_us, count / 50);
    started_us = cpu_us();
    for (size_t i = 0; i < count * 2 / BATCH_SIZE; i++)
        finish_batch(submit_batch(), false);
    report("a task in a batch of " G_STRINGIFY(BATCH_SIZE), started_us, count * 2);

    time_backlog(count);
    time_backlog(count * 10);

    backend->methods->close(backend);
    started_us = cpu_us();
    open_store(&settings);
    report("opening", started_us, 1);
    backend->methods->close(backend);
    return 0;
}
