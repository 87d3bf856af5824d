/* Whatever a program sends must be safe to read, and must read the same however it is cut into pieces. */
#include "runner/program/message.h"

enum { BODY_MAX = 16 };

static char *transcribe(const char *data, size_t size, size_t piece)
{
    GString *transcript = g_string_new("");
    struct message_reader reader = {0};
    g_autoptr(GError) error = NULL;
    for (size_t at = 0; at < size && !error; at += piece) {
        reader_append(&reader, data + at, MIN(piece, size - at));
        for (const struct program_message *message; (message = reader_next(&reader, BODY_MAX, &error));) {
            g_autofree char *text = message_text(message, BODY_MAX - 1);
            int64_t worker = 0;
            message_integer(message, "worker", &worker);
            INVARIANT(message->kept == MIN(message->size, BODY_MAX) && g_utf8_validate(text, -1, NULL));
            g_string_append_printf(transcript, "%s %zu %d %s\n", message->verb, message->size, worker > 0,
                                   text);
        }
    }
    INVARIANT(!error || g_utf8_validate(error->message, -1, NULL));
    reader_clear(&reader);
    return g_string_free(g_string_append(transcript, error ? error->message : ""), false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *whole = transcribe((const char *)data, size, MAX(size, 1));
    g_autofree char *in_pieces = transcribe((const char *)data, size, 3);
    INVARIANT(g_str_equal(whole, in_pieces));
    return 0;
}
