#include "task/local/internal.h"

#include <inttypes.h>
#include <semaphore.h>
#include <string.h>

#include "base/clock.h"
#include "task/core/state.h"

/* The task's id follows. The text is the attempt's number and its start. */
#define PREFIX "started/"

struct start_write {
    struct message message;
    struct store_write write;
    sem_t stored;
};

char *start_note_name(uint64_t task)
{
    return g_strdup_printf(PREFIX "%" PRIu64, task);
}

static void on_stored(struct store_write *write, UNUSED enum write_result result)
{
    sem_post(&CONTAINER_OF(write, struct start_write, write)->stored);
}

static void write_on_loop(struct message *message)
{
    store_write(engine.store, &CONTAINER_OF(message, struct start_write, message)->write);
}

void start_note_store(uint64_t task, uint32_t attempt)
{
    g_autofree char *name = start_note_name(task);
    g_autofree char *text = g_strdup_printf("%" PRIu32 " %" PRId64, attempt, clock_wall_ms());
    struct start_write start = {.message.deliver = write_on_loop,
                                .write = {.done = on_stored, .insists = true, .awaited = true}};
    write_add_note(&start.write, name, text);
    sem_init(&start.stored, 0, 0);
    loop_post(&start.message);
    while (sem_wait(&start.stored) != 0)
        continue;
    sem_destroy(&start.stored);
}

void start_note_remove(uint64_t task)
{
    g_autofree char *name = start_note_name(task);
    note_write(name, NULL);
}

GHashTable *start_notes_read(GHashTable *notes)
{
    GHashTable *starts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    GHashTableIter each;
    char *name, *text;
    for (g_hash_table_iter_init(&each, notes);
         g_hash_table_iter_next(&each, (void **)&name, (void **)&text);) {
        if (!g_str_has_prefix(name, PREFIX))
            continue;
        struct start_note *start = g_new(struct start_note, 1);
        start->task = g_ascii_strtoull(name + strlen(PREFIX), NULL, 10);
        start->attempt = g_ascii_strtoull(text, &text, 10);
        start->started_at = g_ascii_strtoll(text, NULL, 10);
        g_hash_table_add(starts, start);
    }
    return starts;
}
