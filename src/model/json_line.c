/*
 * Strict RFC 8259, for objects whose members are scalars or lists of strings. cJSON cannot serve: it cuts a
 * string at \u0000, rounds numbers, and accepts repeated members and bad UTF-8.
 */
#include "model/json_line.h"

#include "base/error.h"

/* About what fits in a URL. Errors quote an option's value. */
#define VALUE_MAX_BYTES 12288
#define NAME_SHOWN_CHARACTERS 60

struct parser {
    const char *start, *at, *end;
    char *out;
    struct batch_slice *slice;
    struct span *payload;
    GPtrArray *id_lists;
    uint64_t seen; /* a bit for each row of task_fields */
    const char *payload_member;
    bool has_start;
};

/* The next character that is not white space, or -1 at the end. */
static int peek(struct parser *parser)
{
    while (parser->at < parser->end && (*parser->at == ' ' || *parser->at == '\t' || *parser->at == '\r'))
        parser->at++;
    return parser->at < parser->end ? (unsigned char)*parser->at : -1;
}

static bool take(struct parser *parser, char wanted)
{
    bool found = peek(parser) == wanted;
    parser->at += found;
    return found;
}

static bool take_word(struct parser *parser, const char *word)
{
    size_t size = strlen(word);
    bool found = (size_t)(parser->end - parser->at) >= size && !memcmp(parser->at, word, size);
    parser->at += found ? size : 0;
    return found;
}

static bool syntax_error(const struct parser *parser, const char *expected, GError **error)
{
    if (parser->at == parser->end)
        return error_set(error, ERROR_INVALID,
                         "it ends where JSON needs %s; keep each object whole on one line, as `jq -c` does",
                         expected);
    return error_set(error, ERROR_INVALID, "JSON needs %s at column %ld", expected,
                     g_utf8_strlen(parser->start, parser->at - parser->start) + 1);
}

static bool take_code_unit(struct parser *parser, gunichar *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++) {
        if (parser->at == parser->end || !g_ascii_isxdigit(*parser->at))
            return false;
        *unit = *unit << 4 | (gunichar)g_ascii_xdigit_value(*parser->at++);
    }
    return true;
}

static bool read_escape(struct parser *parser, GError **error)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = parser->at < parser->end ? strchr(letters, *parser->at) : NULL;
    if (letter && *letter) {
        parser->at++;
        *parser->out++ = meanings[letter - letters];
        return true;
    }
    gunichar code, low;
    if (!take_word(parser, "u"))
        return syntax_error(parser, "an escape such as \\n or \\\\", error);
    if (!take_code_unit(parser, &code))
        return syntax_error(parser, "four hexadecimal digits after \\u", error);
    if (code >> 10 == 0xD800 >> 10 && take_word(parser, "\\u") && take_code_unit(parser, &low) &&
        low >> 10 == 0xDC00 >> 10)
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    if (!g_unichar_validate(code))
        return error_set(error, ERROR_INVALID,
                         "\\u%04x is half of a surrogate pair; send what is not text as \"payloadBase64\"",
                         code);
    parser->out += g_unichar_to_utf8(code, parser->out);
    return true;
}

/* Appends what the string stands for, without a terminator. */
static bool read_string(struct parser *parser, GError **error)
{
    if (!take(parser, '"'))
        return syntax_error(parser, "a string in double quotes", error);
    for (;;) {
        const char *plain = parser->at, *stop = plain;
        while (stop < parser->end && (unsigned char)*stop >= ' ' && *stop != '"' && *stop != '\\')
            stop++;
        parser->out = mempcpy(parser->out, plain, (size_t)(stop - plain));
        parser->at = stop;
        if (take_word(parser, "\""))
            return true;
        if (!take_word(parser, "\\"))
            return syntax_error(
                parser, stop < parser->end ? "an escape for the control character" : "a closing quote",
                error);
        if (!read_escape(parser, error))
            return false;
    }
}

static bool decode_base64(char *text, size_t *size, GError **error)
{
    text[*size] = '\0';
    size_t digits = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/");
    size_t padding = strspn(text + digits, "=");
    if (digits + padding != *size || padding > 2 || *size % 4)
        return error_set(
            error, ERROR_INVALID,
            "\"payloadBase64\" is not Base64; use the standard alphabet, with padding and no line breaks");
    if (*size)
        g_base64_decode_inplace(text, size);
    return true;
}

static bool read_payload(struct parser *parser, const char *member, GError **error)
{
    bool is_text = g_str_equal(member, "payload");
    if (parser->payload_member && g_str_equal(parser->payload_member, member))
        return error_set(error, ERROR_INVALID, "\"%s\" is given twice; keep one", member);
    if (parser->payload_member)
        return error_set(error, ERROR_INVALID,
                         "it has both \"payload\" and \"payloadBase64\"; give only one");
    parser->payload_member = member;
    if (peek(parser) != '"' && take_word(parser, "null"))
        return error_set(error, ERROR_INVALID, "\"%s\" must be a string; leave it out in place of null",
                         member);
    if (is_text && peek(parser) != '"' && peek(parser) != -1)
        return error_set(
            error, ERROR_INVALID,
            "\"payload\" must be a string; to send JSON, encode it as one: \"payload\":\"{\\\"id\\\":1}\", "
            "or `jq -c '.payload |= tojson'`");
    char *text = parser->out;
    if (!read_string(parser, error))
        return false;
    size_t size = (size_t)(parser->out - text);
    if (!is_text && !decode_base64(text, &size, error))
        return false;
    *parser->payload = (struct span){text, size};
    parser->out = text + size;
    return true;
}

static bool take_empty_list(struct parser *parser)
{
    const char *before = parser->at;
    bool found = take(parser, '[') && take(parser, ']');
    parser->at = found ? parser->at : before;
    return found;
}

/* Joined by commas, as in a query. */
static bool read_list(struct parser *parser, GError **error)
{
    while (read_string(parser, error)) {
        if (!take(parser, ','))
            return take(parser, ']') || syntax_error(parser, "a comma or ]", error);
        *parser->out++ = ',';
    }
    return false;
}

/* Appends the value as a query would spell it. A number keeps its digits, for the field to judge. */
static bool read_value(struct parser *parser, const struct field *field, GError **error)
{
    static const char *const other_forms[FIELD_BYTES + 1] = {[FIELD_FLAG] = ", true or false",
                                                             [FIELD_INTEGER] = " or a number",
                                                             [FIELD_DURATION] =
                                                                 " with a unit, such as \"30s\"",
                                                             [FIELD_IDS] = " or a list of strings"};
    int first = peek(parser);
    const char *token = parser->at;
    if (first == '"' || first == -1)
        return read_string(parser, error);
    if (field->type == FIELD_IDS && take(parser, '['))
        return read_list(parser, error);
    if ((field->type == FIELD_INTEGER || field->type == FIELD_DURATION) &&
        (first == '-' || g_ascii_isdigit(first))) {
        const char *digits = token + (first == '-');
        while (parser->at < parser->end && strchr("+-.eE" G_CSET_DIGITS, *parser->at))
            parser->at++;
        if (parser->at - digits > 1 && digits[0] == '0' && g_ascii_isdigit(digits[1]))
            return error_set(error, ERROR_INVALID, "\"%s\" has a leading zero, which JSON forbids",
                             field->option);
    } else if (field->type != FIELD_FLAG || !(take_word(parser, "true") || take_word(parser, "false"))) {
        return error_set(error, ERROR_INVALID, "\"%s\" must be a string%s%s", field->option,
                         other_forms[field->type] ?: "",
                         first == 'n' ? "; leave it out in place of null" : "");
    }
    parser->out = mempcpy(parser->out, token, (size_t)(parser->at - token));
    return true;
}

static bool set_option(struct parser *parser, const struct field *field, const char *text, GError **error)
{
    struct record *record = &parser->slice->record;
    /* Either of these two replaces the query's start, whichever way that was given. */
    if (field->offset == offsetof(struct record, delay_ms) ||
        field->offset == offsetof(struct record, due_at)) {
        if (parser->has_start)
            return error_set(error, ERROR_INVALID, START_GIVEN_TWICE);
        parser->has_start = true;
        record->delay_ms = record->due_at = 0;
    }
    bool parsed = field_parse(field, text, record, error);
    if (field->type == FIELD_IDS)
        g_ptr_array_add(parser->id_lists, FIELD_AT(GArray *, record, field));
    if (field->offset == offsetof(struct record, timeout_ms))
        parser->slice->lifts_timeout = !record->timeout_ms;
    return parsed;
}

static bool read_option(struct parser *parser, const struct field *field, GError **error)
{
    uint64_t bit = UINT64_C(1) << (field - task_fields);
    if (parser->seen & bit)
        return error_set(error, ERROR_INVALID, "\"%s\" is given twice; keep one", field->option);
    parser->seen |= bit;
    if (field->type == FIELD_IDS && take_empty_list(parser)) {
        FIELD_AT(GArray *, &parser->slice->record, field) = NULL;
        return true;
    }
    char *text = parser->out;
    if (!read_value(parser, field, error))
        return false;
    size_t size = (size_t)(parser->out - text);
    *parser->out++ = '\0';
    if (!size)
        return error_set(error, ERROR_INVALID, "the option \"%s\" is empty; give it a value", field->option);
    if (size > VALUE_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "the option \"%s\" is too long; shorten it", field->option);
    if (strlen(text) < size)
        return error_set(error, ERROR_INVALID, "the option \"%s\" has a \\u0000; remove it", field->option);
    return set_option(parser, field, text, error);
}

static bool refuse_member(struct span written, GError **error)
{
    g_autofree char *name = g_strndup(written.data, written.size);
    if (g_utf8_strlen(name, -1) > NAME_SHOWN_CHARACTERS)
        *g_utf8_offset_to_pointer(name, NAME_SHOWN_CHARACTERS) = '\0';
    g_autoptr(GString) known = g_string_new("payload, payloadBase64");
    FOR_FIELDS (field, task_fields)
        if (field->option)
            g_string_append_printf(known, ", %s", field->option);
    return error_set(error, ERROR_INVALID, "a line has no member \"%s\"; %s %s", name,
                     g_str_equal(name, "wait") ? "give that in the query. A line takes" : "it takes",
                     known->str);
}

static bool read_member(struct parser *parser, GError **error)
{
    static const char *const payload_members[] = {"payload", "payloadBase64"};
    peek(parser);
    const char *quote = parser->at;
    char *name = parser->out;
    if (!read_string(parser, error))
        return false;
    struct span written = {quote + 1, (size_t)(parser->at - quote) - 2};
    if (!take(parser, ':'))
        return syntax_error(parser, "a colon", error);
    *parser->out = '\0';
    bool has_nul = name + strlen(name) < parser->out;
    parser->out = name;
    for (size_t i = 0; i < G_N_ELEMENTS(payload_members) && !has_nul; i++)
        if (g_str_equal(name, payload_members[i]))
            return read_payload(parser, payload_members[i], error);
    const struct field *field = has_nul ? NULL : field_of_option(name);
    return field ? read_option(parser, field, error) : refuse_member(written, error);
}

static bool read_object(struct parser *parser, GError **error)
{
    if (!take(parser, '{'))
        return error_set(error, ERROR_INVALID, "it is not a JSON object; %s",
                         peek(parser) == '[' ? "put each item of the list on a line, as `jq -c '.[]'` does"
                                             : "write one such as {\"type\":\"echo\",\"payload\":\"hi\"}");
    if (!take(parser, '}')) {
        do {
            if (!read_member(parser, error))
                return false;
        } while (take(parser, ','));
        if (!take(parser, '}'))
            return syntax_error(parser, "a comma or }", error);
    }
    return peek(parser) == -1 || syntax_error(parser, "the line to end after its object,", error);
}

bool json_line_is_blank(struct span line)
{
    return peek(&(struct parser){.at = line.data, .end = line.data + line.size}) == -1;
}

bool json_line_read(struct span line, struct batch_slice *slice, struct span *payload, char **decoded,
                    GPtrArray *id_lists, GError **error)
{
    const char *valid_end;
    if (!g_utf8_validate_len(line.data, line.size, &valid_end))
        return error_set(error, ERROR_INVALID,
                         "byte %td is %s; save the body as UTF-8, and send binary data as \"payloadBase64\"",
                         valid_end - line.data + 1, *valid_end ? "not UTF-8" : "a NUL");
    struct parser parser = {line.data, line.data, line.data + line.size, *decoded,
                            slice,     payload,   .id_lists = id_lists};
    *payload = (struct span){*decoded, 0};
    if (!read_object(&parser, error))
        return false;
    *decoded = parser.out;
    return slice->record.type ||
           error_set(error, ERROR_INVALID, "it has no \"type\"; add one, or give ?type=... for all lines");
}
