#include "store_sample.h"

/* Written by the first release, and never to be written again. Tests run from the project's root. */
#define VERSION_1 "tests/fixtures/store-version-1.db"
#define FIXTURE_BATCH (SAMPLE_ID + 10 * ID_STEP)

static void restore(const char *file)
{
    close_store();
    copy_file(file, settings.state_dir, "taskd.db");
}

static GString *visited;

static void visit_task(const struct record *record)
{
    g_string_append_printf(visited, "%s %d, ", state_name(record->state),
                           (int)((record->id - SAMPLE_ID) / ID_STEP));
}

static void assert_holds_the_fixture(void)
{
    g_autoptr(stored_record) sample = sample_record();
    assert_stored_as(sample);

    g_autoptr(GString) text = visited = g_string_new("");
    struct store_recovery recovery = {.task = visit_task};
    assert_true(store_recover(store, &recovery, NULL));
    assert_string_equal(text->str, "QUEUED 13, SCHEDULED 0, ");
    assert_int_equal(recovery.last_id, sample->sequence);

    struct batch_record batch;
    assert_true(store_get_batch(store, FIXTURE_BATCH, &batch, NULL));
    assert_true(batch.total == 3 && batch.states[STATE_SUCCEEDED] == 1 && batch.states[STATE_FAILED] == 1);
    g_autoptr(GPtrArray) listed = list_records((struct task_filter){.batch = FIXTURE_BATCH}, 10);
    assert_int_equal(listed->len, 2);
    assert_string_equal(((struct record *)listed->pdata[0])->error, "no");
    assert_int_equal(TRY(CHANGE_ERASE, .id = g_array_index(sample->after, uint64_t, 0)), WRITE_CONFLICT);

    struct idempotency key = {.key = "order 1"};
    assert_true(store_get_idempotency(store, &key, NULL) && key.id == SAMPLE_ID && key.fingerprint[0] == 9);
    g_autoptr(GHashTable) notes = store_get_metadata(store, NULL);
    assert_string_equal(g_hash_table_lookup(notes, "greeting"), "hello");
}

static void a_version_1_store_opens_whole(void **state UNUSED)
{
    restore(VERSION_1);
    open_store();
    assert_holds_the_fixture();
}

static void a_backup_of_an_open_store_restores_whole(void **state UNUSED)
{
    restore(VERSION_1);
    open_store();
    WRITE(CHANGE_SET_METADATA, .name = "only in the log", .text = "yes");
    g_autofree char *file = g_build_filename(settings.state_dir, "copy", NULL);
    assert_true(sqlite_backup(settings.state_dir, file, NULL));
    assert_false(sqlite_backup(settings.state_dir, file, NULL));
    restore(file);
    open_store();
    assert_holds_the_fixture();
    g_autoptr(GHashTable) notes = store_get_metadata(store, NULL);
    assert_true(g_hash_table_contains(notes, "only in the log"));
}

static void every_file_is_private_even_after_a_restore(void **state UNUSED)
{
    close_store();
    g_autofree char *database = schema_path(settings.state_dir);
    g_chmod(database, 0644);
    open_store();
    add_task(STATE_QUEUED);
    g_autoptr(GDir) folder = g_dir_open(settings.state_dir, 0, NULL);
    for (const char *name; (name = g_dir_read_name(folder));) {
        g_autofree char *path = g_build_filename(settings.state_dir, name, NULL);
        GStatBuf status;
        assert_int_equal(g_stat(path, &status), 0);
        assert_int_equal(status.st_mode & 0777, 0600);
    }
}

static GBytes *database_bytes(void)
{
    g_autofree char *path = schema_path(settings.state_dir);
    char *contents;
    size_t size;
    return g_file_get_contents(path, &contents, &size, NULL) ? g_bytes_new_take(contents, size) : NULL;
}

static void assert_refused_untouched(const char *cause)
{
    g_autoptr(GBytes) before = database_bytes();
    g_autoptr(GError) error = NULL;
    assert_null(sqlite_backend_open(&settings, &error));
    if (!strstr(error->message, cause) || !strstr(error->message, settings.state_dir))
        fail_msg("%s", error->message);
    g_autoptr(GBytes) after = database_bytes();
    assert_same_bytes(before, after);
}

static void a_newer_format_is_refused(void **state UNUSED)
{
    close_store();
    run_outside("PRAGMA user_version = 99");
    assert_refused_untouched("version 99, from a newer taskd");
}

static void a_damaged_file_is_refused_and_never_made_anew(void **state UNUSED)
{
    add_batch(task_in(STATE_QUEUED), 2000);
    close_store();
    g_autoptr(GBytes) whole = database_bytes();
    g_autofree char *path = schema_path(settings.state_dir);
    size_t size = g_bytes_get_size(whole);
    const struct {
        size_t kept, spoilt_at, spoilt;
    } damages[] = {{0, 0, 0},      {1, 0, 0},         {size / 2, 0, 0},
                   {size, 0, 100}, {size, 100, 3000}, {size, size - PAGE_BYTES, PAGE_BYTES}};
    for (size_t i = 0; i < G_N_ELEMENTS(damages); i++) {
        g_autofree char *bytes = g_memdup2(g_bytes_get_data(whole, NULL), size);
        memset(bytes + damages[i].spoilt_at, 0x5a, damages[i].spoilt);
        assert_true(g_file_set_contents(path, bytes, (gssize)damages[i].kept, NULL));
        assert_refused_untouched("damaged");
    }
}

static void the_database_of_another_program_is_refused(void **state UNUSED)
{
    close_store();
    run_outside("PRAGMA application_id = 7");
    assert_refused_untouched("damaged");
}

static void a_log_without_its_database_is_refused(void **state UNUSED)
{
    close_store();
    g_autofree char *path = schema_path(settings.state_dir), *log = g_strconcat(path, "-wal", NULL);
    g_rename(path, log);
    assert_refused_untouched("missing");
}

static struct db *open_with_further_steps(const char *first, const char *second)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)schema_steps);
    g_strv_builder_add_many(builder, first, second, NULL);
    g_auto(GStrv) steps = g_strv_builder_end(builder);
    return schema_open(settings.state_dir, (const char *const *)steps, NULL);
}

static void migrations_run_once_and_all_or_not_at_all(void **state UNUSED)
{
    restore(VERSION_1);
    const char *add_table = "CREATE TABLE later AS SELECT id FROM tasks";
    assert_null(open_with_further_steps(add_table, "DROP TABLE absent"));
    open_store();
    assert_holds_the_fixture();
    close_store();

    for (int start = 0; start < 2; start++) {
        g_autoptr(db_connection) db = open_with_further_steps(add_table, "INSERT INTO later VALUES (1)");
        assert_non_null(db);
        assert_int_equal(db_number(db, "SELECT count(*) FROM later"), 6);
        assert_int_equal(db_number(db, "PRAGMA user_version"), g_strv_length((char **)schema_steps) + 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_version_1_store_opens_whole),
        STORE_TEST(a_backup_of_an_open_store_restores_whole),
        STORE_TEST(every_file_is_private_even_after_a_restore),
        STORE_TEST(a_newer_format_is_refused),
        STORE_TEST(a_damaged_file_is_refused_and_never_made_anew),
        STORE_TEST(the_database_of_another_program_is_refused),
        STORE_TEST(a_log_without_its_database_is_refused),
        STORE_TEST(migrations_run_once_and_all_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
