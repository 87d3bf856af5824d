#include "store_sample.h"

#include "model/codec.h"
#include "model/json.h"

#define BOTH_GROUPS (FIELDS_SUBMITTED | FIELDS_STATUS)

static const struct field *option_named(const char *name)
{
    FOR_FIELDS (field, task_fields)
        if (g_strcmp0(field->option, name) == 0)
            return field;
    fail_msg("no option %s", name);
    return NULL;
}

static void check_table(const struct field *table)
{
    FOR_FIELDS (field, table) {
        bool is_small =
            field->type == FIELD_FLAG || field->type == FIELD_INTEGER || field->type == FIELD_CHOICE;
        assert_true(field->size == (field->type >= FIELD_NAME ? sizeof(void *) : 8) ||
                    (is_small && (field->size == 1 || field->size == 4)));
        assert_true((field->type == FIELD_CHOICE) == (field->choices != NULL));
        assert_true(!field->tag || (field->type != FIELD_BYTES && field->type != FIELD_FRACTION));
        assert_true(!field->option || (field->summary && !field->value == (field->type == FIELD_FLAG)));
        for (const struct field *other = table; other < field; other++) {
            assert_int_not_equal(field->offset, other->offset);
            assert_true(!field->tag || field->tag != other->tag);
            assert_true(!field->json || g_strcmp0(field->json, other->json) != 0);
            assert_true(!field->option || g_strcmp0(field->option, other->option) != 0);
        }
    }
}

static void the_tables_are_consistent(void **state UNUSED)
{
    check_table(task_fields);
    check_table(attempt_fields);
}

/* A record in which only this field is set. */
static struct record *with_only(const struct field *field)
{
    struct record *record = g_new0(struct record, 1);
    if (field->type == FIELD_IDS)
        FIELD_AT(GArray *, record, field) =
            g_array_append_vals(g_array_new(false, false, 8), (uint64_t[]){1, INT64_MAX}, 2);
    else if (field->type >= FIELD_NAME)
        FIELD_AT(const char *, record, field) =
            field->type == FIELD_NAME ? g_intern_string("a=b") : g_strdup("a=b");
    else
        field_set_number(field, record, field->size == 8 ? INT64_MAX : 1);
    return record;
}

static void every_tagged_field_survives_the_codec_in_its_own_group(void **state UNUSED)
{
    FOR_FIELDS (field, task_fields) {
        if (!field->tag)
            continue;
        g_autoptr(stored_record) record = with_only(field), read = g_new0(struct record, 1);
        g_autoptr(GByteArray) bytes = g_byte_array_new();
        codec_put_fields(bytes, record, field->changes ? FIELDS_SUBMITTED : FIELDS_STATUS);
        assert_int_equal(bytes->len, 0);
        codec_put_fields(bytes, record, field->changes ? FIELDS_STATUS : FIELDS_SUBMITTED);
        assert_true(codec_get_fields(bytes->data, bytes->len, read));
        g_autoptr(stored_record) copy = record_copy(read);
        assert_same_record(copy, record);
    }
}

static void assert_bytes(const GByteArray *bytes, const char *expected, size_t size)
{
    assert_int_equal(bytes->len, size);
    assert_memory_equal(bytes->data, expected, size);
}

#define ASSERT_BYTES(bytes, text) assert_bytes(bytes, text, sizeof(text) - 1)

static void fields_of_a_newer_version_are_written_back(void **state UNUSED)
{
    /* A time-out of 5, and tag 1000 as a string; `alone`, and tag 1001 as a number. */
    static const char submitted[] = "\x02"
                                    "\x04\x0a"
                                    "\xa1\x1f\x04new",
                      status[] = "\x02"
                                 "\x2a\x02"
                                 "\xa6\x1f\x0e";
    g_autoptr(stored_record) read = g_new0(struct record, 1);
    assert_true(codec_get_fields(submitted, sizeof submitted - 1, read));
    assert_true(codec_get_fields(status, sizeof status - 1, read));
    assert_true(read->timeout_ms == 5 && read->alone);

    g_autoptr(stored_record) record = record_copy(read);
    record->alone = false;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    codec_put_fields(bytes, record, FIELDS_SUBMITTED);
    ASSERT_BYTES(bytes, submitted);
    codec_put_fields(g_byte_array_set_size(bytes, 0), record, FIELDS_STATUS);
    ASSERT_BYTES(bytes, "\x02\xa6\x1f\x0e");

    /* One failed attempt with the exit code 0 and tag 1000. */
    static const char attempts[] = "\x02\x01"
                                   "\x01\x02\x05\x02\0\0\0\0"
                                   "\x04\0"
                                   "\xa0\x1f\x06"
                                   "\0";
    assert_true(codec_get_attempts(attempts, sizeof attempts - 1, record));
    assert_true(record->attempts[0].has_exit_code && record->attempts[0].finished_at == 6);
    codec_put_attempts(g_byte_array_set_size(bytes, 0), record);
    ASSERT_BYTES(bytes, attempts);
}

static void cut_off_or_newer_bytes_are_refused(void **state UNUSED)
{
    g_autoptr(stored_record) sample = sample_record();
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    codec_put_attempts(bytes, sample);
    for (size_t size = 1; size <= bytes->len; size++) {
        g_autoptr(stored_record) record = g_new0(struct record, 1);
        assert_int_equal(codec_get_attempts(bytes->data, size, record), size == bytes->len);
    }
    bytes->data[0]++;
    g_autoptr(stored_record) record = g_new0(struct record, 1);
    assert_false(codec_get_attempts(bytes->data, bytes->len, record));
    assert_false(codec_get_fields("\x03\x04\x0a", 3, record));
    assert_false(codec_get_fields("\x02\x1d\x05key", 6, record));
}

static void damaged_fields_are_refused_or_can_be_written_again(void **state UNUSED)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    g_autoptr(stored_record) sample = sample_record();
    for (int round = 0; round < 20000; round++) {
        g_autoptr(GByteArray) bytes = g_byte_array_new();
        codec_put_fields(bytes, sample, BOTH_GROUPS);
        bytes->data[g_rand_int(dice) % bytes->len] = (uint8_t)g_rand_int(dice);
        g_autoptr(stored_record) first = g_new0(struct record, 1), second = g_new0(struct record, 1);
        if (!codec_get_fields(bytes->data, bytes->len, first))
            continue;
        codec_put_fields(g_byte_array_set_size(bytes, 0), first, BOTH_GROUPS);
        assert_true(codec_get_fields(bytes->data, bytes->len, second));
        assert_int_equal(first->timeout_ms, second->timeout_ms);
    }
}

static void an_empty_log_is_read_as_none(void **state UNUSED)
{
    g_autoptr(stored_record) record = g_new0(struct record, 1);
    record_add_attempt(record, &(struct attempt){.number = 1});
    assert_true(codec_get_logs("\x02\x01\x01", 3, record));
    assert_null(record->attempts[0].log);
}

static void a_long_history_keeps_its_first_and_latest_attempts(void **state UNUSED)
{
    g_autoptr(stored_record) sample = sample_record();
    for (int i = 0; i < 100; i++)
        record_add_attempt(sample,
                           &(struct attempt){record_next_attempt(sample), .error = g_strdup("again")});
    assert_int_equal(sample->attempt_count, ATTEMPTS_KEPT);
    assert_int_equal(sample->attempts[0].number, 1);
    assert_int_equal(sample->attempts[1].number, 109 - ATTEMPTS_KEPT);
    assert_int_equal(record_next_attempt(sample), 108);
    g_autoptr(stored_record) copy = record_copy(sample);
    assert_same_record(copy, sample);
}

static void options_are_read_by_their_type(void **state UNUSED)
{
    struct record record = {0};
    assert_true(field_parse(option_named("priority"), " 7", &record, NULL) && record.priority == 7);
    assert_true(field_parse(option_named("delay"), "1m", &record, NULL) && record.delay_ms == 60000);
    assert_true(field_parse(option_named("at"), "2030-01-01T01:00:00 01:00", &record, NULL));
    assert_int_equal(record.due_at, 1893456000000);
    assert_false(field_parse(option_named("priority"), "2147483648", &record, NULL));
    g_autofree char *too_long = g_strnfill(OPTION_TEXT_MAX + 1, 'k');
    assert_false(field_parse(option_named("key"), too_long, &record, NULL));

    bool flag = false;
    assert_true(field_parse(&(struct field){0, 1, FIELD_FLAG, .option = "flag"}, "TRUE", &flag, NULL) &&
                flag);
    int colour = 0;
    const struct field choice = {0, sizeof colour, FIELD_CHOICE, .option = "colour",
                                 .choices = (const char *const[]){"red", "green", NULL}};
    g_autoptr(GError) error = NULL;
    assert_true(field_parse(&choice, "green", &colour, NULL) && colour == 1);
    assert_false(field_parse(&choice, "blue", &colour, &error));
    assert_string_equal(error->message, "colour=blue: choose among red, green");
}

static void every_option_counts_in_the_fingerprint(void **state UNUSED)
{
    g_autoptr(GString) plain = submission_options(&(struct submission){.record.type = "echo"}, false);
    assert_string_equal(plain->str, "0 echo   0 0 0 0\n\n");
    FOR_FIELDS (field, task_fields) {
        if (!field->option)
            continue;
        g_autoptr(stored_record) record = with_only(field);
        record->type = record->type ?: "echo";
        g_autoptr(GString) text = submission_options(&(struct submission){.record = *record}, false);
        assert_false(g_string_equal(text, plain));
    }
}

static void json_has_what_is_set_and_can_be_shown(void **state UNUSED)
{
    struct attempt attempt = {1, OUTCOME_FAILED, .error = "\"\xff\n", .has_exit_code = true};
    g_autoptr(GBytes) result = g_bytes_new_static("a\0", 2);
    struct record record = {.id = 1,
                            .type = "t",
                            .executor = "e",
                            .state = STATE_SUCCEEDED,
                            .context = "a=1=2\n",
                            .has_progress = true,
                            .result = result,
                            .attempts = &attempt,
                            .attempt_count = 1};
    g_autoptr(GString) json = g_string_new(NULL);
    record_write_json(json, &record, true);
    assert_string_equal(g_strdelimit(json->str, "\"", '\''),
                        "{'id':'0000000000001','type':'t','executor':'e','state':'SUCCEEDED','priority':0,"
                        "'submittedAt':'1970-01-01T00:00:00.000Z','context':{'a':'1=2'},'progress':0,"
                        "'attempts':[{'number':1,'outcome':'FAILED','error':'\\'\uFFFD\\n','exitCode':0}]}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tables_are_consistent),
        cmocka_unit_test(every_tagged_field_survives_the_codec_in_its_own_group),
        cmocka_unit_test(fields_of_a_newer_version_are_written_back),
        cmocka_unit_test(cut_off_or_newer_bytes_are_refused),
        cmocka_unit_test(damaged_fields_are_refused_or_can_be_written_again),
        cmocka_unit_test(an_empty_log_is_read_as_none),
        cmocka_unit_test(a_long_history_keeps_its_first_and_latest_attempts),
        cmocka_unit_test(options_are_read_by_their_type),
        cmocka_unit_test(every_option_counts_in_the_fingerprint),
        cmocka_unit_test(json_has_what_is_set_and_can_be_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
