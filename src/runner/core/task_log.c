#include "runner/core/task_log.h"

#include <inttypes.h>

#define GAP_NOTE "\n[... %" PRIu64 " bytes left out ...]\n"
#define GAP_NOTE_MAX 64

void task_log_append(struct task_log *log, const char *bytes, size_t size)
{
    if (size == 0)
        return;
    if (!log->kept)
        log->kept = g_string_sized_new(size);
    g_string_append_len(log->kept, bytes, size);
    log->total += size;
    /* Cutting only at twice the limit keeps the cost of a flood linear. */
    if (log->kept->len / 2 > log->limit)
        g_string_erase(log->kept, log->limit / 2, log->kept->len - log->limit);
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static void leave_out_middle(GString *text, size_t limit, uint64_t total)
{
    if (limit <= GAP_NOTE_MAX) {
        g_string_truncate(text, limit);
        return;
    }
    size_t head = (limit - GAP_NOTE_MAX) / 2;
    size_t tail = text->len - head;
    for (int i = 0; i < 3 && head > 0 && continues_character(text->str[head]); i++)
        head--;
    for (int i = 0; i < 3 && continues_character(text->str[tail]); i++)
        tail++;
    char note[GAP_NOTE_MAX];
    g_snprintf(note, sizeof note, GAP_NOTE, total - head - (text->len - tail));
    g_string_erase(text, head, tail - head);
    g_string_insert(text, head, note);
}

GBytes *task_log_read(const struct task_log *log, const char *more, size_t more_size)
{
    if (log->total + more_size == 0 || log->limit == 0)
        return NULL;
    g_autoptr(GString) text = log->kept ? g_string_new_len(log->kept->str, log->kept->len) : g_string_new("");
    g_string_append_len(text, more, more_size);
    if (log->total + more_size > log->limit)
        leave_out_middle(text, log->limit, log->total + more_size);
    return g_bytes_new(text->str, text->len);
}

void task_log_clear(struct task_log *log)
{
    if (log->kept)
        g_string_free(log->kept, true);
    *log = (struct task_log){0};
}
