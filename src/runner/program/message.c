#include "runner/program/message.h"

#include <errno.h>
#include <math.h>
#include <stdalign.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "config/settings.h"
#include "model/json.h"

enum { ROOM_MIN = 4096, CAPACITY_KEPT = 64 * 1024, QUOTED_MAX = 60 };
#define INTEGER_MAX 9007199254740991.0

static void make_room(struct message_reader *reader, size_t size)
{
    if (reader->start > 0) {
        memmove(reader->bytes, reader->bytes + reader->start, reader->end - reader->start);
        reader->end -= reader->start;
        reader->start = 0;
    }
    if (reader->capacity - reader->end < size) {
        reader->capacity = 2 * (reader->end + size);
        reader->bytes = g_realloc(reader->bytes, reader->capacity);
    }
}

void reader_append(struct message_reader *reader, const char *bytes, size_t size)
{
    make_room(reader, size + 1);
    memcpy(reader->bytes + reader->end, bytes, size);
    reader->end += size;
}

static void read_sender(const struct cmsghdr *control, struct sender *sender)
{
    if (control->cmsg_type == SCM_CREDENTIALS && !sender->pid)
        memcpy(&sender->pid, CMSG_DATA(control) + offsetof(struct ucred, pid), sizeof sender->pid);
    for (size_t at = 0; control->cmsg_type == SCM_RIGHTS && CMSG_LEN(at) < control->cmsg_len;
         at += sizeof(int)) {
        if (sender->fd >= 0)
            close(sender->fd);
        memcpy(&sender->fd, CMSG_DATA(control) + at, sizeof sender->fd);
    }
}

ssize_t reader_fill(struct message_reader *reader, int fd, struct sender *sender)
{
    make_room(reader, ROOM_MIN);
    alignas(struct cmsghdr) char controls[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
    struct msghdr header = {.msg_iov =
                                &(struct iovec){reader->bytes + reader->end, reader->capacity - reader->end},
                            .msg_iovlen = 1,
                            .msg_control = sender ? controls : NULL,
                            .msg_controllen = sender ? sizeof controls : 0};
    ssize_t size = recvmsg(fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size <= 0)
        return size;
    reader->end += size;
    for (struct cmsghdr *control = CMSG_FIRSTHDR(&header); sender && control;
         control = CMSG_NXTHDR(&header, control))
        read_sender(control, sender);
    return size;
}

static bool refuse_line(const char *line, size_t length, const char *fault, GError **error)
{
    g_autofree char *start = g_utf8_make_valid(line, (gssize)MIN(length, QUOTED_MAX));
    g_autoptr(GString) quoted = g_string_new("");
    log_escape(quoted, start);
    return error_set(error, ERROR_INVALID, "\"%s%s\", %s", quoted->str, length > QUOTED_MAX ? "..." : "",
                     fault);
}

static bool has_escaped_nul(const char *json)
{
    for (const char *escape = json; (escape = strchr(escape, '\\')); escape += 2)
        if (g_str_has_prefix(escape, "\\u0000"))
            return true;
    return false;
}

/* cJSON refuses half of a surrogate pair, which a file's name may have. As a NUL it only gets a request
 * refused. */
static cJSON *parse_with_nul_for_surrogates(const char *text)
{
    g_autoptr(GRegex) surrogate = g_regex_new("\\\\ud[89a-f][0-9a-f]{2}", G_REGEX_CASELESS, 0, NULL);
    g_autofree char *replaced = g_regex_replace_literal(surrogate, text, -1, 0, "\\u0000", 0, NULL);
    return replaced ? cJSON_ParseWithOpts(replaced, NULL, true) : NULL;
}

/* `line` ends with a NUL in place of its newline. */
static bool parse_line(struct program_message *message, const char *line, size_t length, GError **error)
{
    enum { DIGITS_MAX = 15 };
    size_t letters = 0;
    while (g_ascii_islower(line[letters]))
        letters++;
    const char *digits = line + letters + (line[letters] == ' ');
    const char *rest = digits;
    while (g_ascii_isdigit(*rest) && rest - digits < DIGITS_MAX)
        message->size = message->size * 10 + (*rest++ - '0');
    if (!letters || letters >= sizeof message->verb || line[letters] != ' ' || rest == digits ||
        (rest < line + length && *rest != ' '))
        return refuse_line(line, length, "which is not VERB SIZE FIELDS", error);
    memcpy(message->verb, line, letters);
    if (rest == line + length || strcmp(rest, " {}") == 0)
        return true;
    if (g_utf8_validate_len(line, length, NULL)) {
        cJSON *whole = cJSON_ParseWithOpts(rest, NULL, true);
        message->fields = whole ?: parse_with_nul_for_surrogates(rest);
        message->has_nul = !whole || has_escaped_nul(rest);
    }
    if (!cJSON_IsObject(message->fields))
        return refuse_line(line, length, "whose fields are not a JSON object in UTF-8", error);
    return true;
}

static bool take_line(struct message_reader *reader, GError **error)
{
    size_t available = reader->end - reader->start;
    if (!available)
        return false;
    char *line = reader->bytes + reader->start;
    char *newline = memchr(line, '\n', MIN(available, MESSAGE_LINE_MAX));
    if (!newline)
        return available >= MESSAGE_LINE_MAX && refuse_line(line, available, "in a line of over 1MB", error);
    *newline = '\0';
    cJSON_Delete(reader->message.fields);
    reader->message = (struct program_message){0};
    reader->skipped = 0;
    reader->start += newline + 1 - line;
    return parse_line(&reader->message, line, newline - line, error);
}

const struct program_message *reader_next(struct message_reader *reader, size_t body_max, GError **error)
{
    reader->has_line = reader->has_line || take_line(reader, error);
    if (!reader->has_line)
        return NULL;
    struct program_message *message = &reader->message;
    char *body = reader->bytes + reader->start;
    size_t available = reader->end - reader->start;
    message->kept = MIN(message->size, body_max);
    if (available < message->kept)
        return NULL;
    size_t excess = MIN(available, message->size - reader->skipped) - message->kept;
    if (excess)
        memmove(body + message->kept, body + message->kept + excess, available - message->kept - excess);
    reader->end -= excess;
    reader->skipped += excess;
    if (message->kept + reader->skipped < message->size)
        return NULL;
    message->body = body;
    reader->start += message->kept;
    reader->has_line = false;
    return message;
}

bool reader_has_more(const struct message_reader *reader)
{
    return reader->has_line || reader->end > reader->start;
}

void reader_trim(struct message_reader *reader)
{
    if (reader->capacity > CAPACITY_KEPT && !reader_has_more(reader))
        reader_clear(reader);
}

void reader_clear(struct message_reader *reader)
{
    cJSON_Delete(reader->message.fields);
    g_free(reader->bytes);
    *reader = (struct message_reader){0};
}

const cJSON *message_field(const struct program_message *message, const char *name)
{
    const cJSON *field = message->fields ? cJSON_GetObjectItemCaseSensitive(message->fields, name) : NULL;
    return cJSON_IsNull(field) ? NULL : field;
}

static bool is_integer(const cJSON *value)
{
    return cJSON_IsNumber(value) && fabs(value->valuedouble) <= INTEGER_MAX &&
           value->valuedouble == trunc(value->valuedouble);
}

bool message_integer(const struct program_message *message, const char *name, int64_t *number)
{
    const cJSON *field = message_field(message, name);
    if (!field || !is_integer(field))
        return false;
    *number = (int64_t)field->valuedouble;
    return true;
}

bool message_flag(const struct program_message *message, const char *name)
{
    return message->fields && cJSON_IsTrue(message_field(message, name));
}

char *message_text(const struct program_message *message, size_t size_max)
{
    size_t size = MIN(message->kept, size_max);
    while (size < message->kept && size > 0 && (message->body[size] & 0xc0) == 0x80)
        size--;
    return g_utf8_make_valid(message->body, (gssize)size);
}

char *scalar_text(const cJSON *value)
{
    if (cJSON_IsString(value))
        return g_strdup(value->valuestring);
    if (is_integer(value))
        return g_strdup_printf("%.0f", value->valuedouble);
    return cJSON_IsNumber(value) || cJSON_IsBool(value) ? cJSON_PrintUnformatted(value) : NULL;
}

void line_add_text(GString *line, const char *before, const char *text)
{
    g_string_append(line, before);
    json_write_string(line, text, strlen(text));
}

void line_add_settings(GString *line, const char *before, const GArray *settings)
{
    g_string_append(line, before);
    g_string_append_c(line, '{');
    for (unsigned i = 0; i < settings->len; i++) {
        const struct setting *setting = &g_array_index(settings, struct setting, i);
        line_add_text(line, i ? "," : "", setting->name);
        line_add_text(line, ":", setting->value ?: "");
    }
    g_string_append_c(line, '}');
}
