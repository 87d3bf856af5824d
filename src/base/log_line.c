#include "base/log_line.h"

#include <cjson/cJSON.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syslog.h>
#include <unistd.h>

#include "base/clock.h"

/* The journal cuts lines at 48 KiB and reads the rest as a new entry, which a long message could forge.
 * These leave room for every byte to be escaped. */
#define MESSAGE_MAX_BYTES 4000
#define CONTEXT_MAX_BYTES 2000

static const struct {
    int priority;
    int logback_value;
    const char *colour;
} level_styles[] = {
    [LEVEL_TRACE] = {LOG_DEBUG, 5000, "2"}, [LEVEL_DEBUG] = {LOG_DEBUG, 10000, "2"},
    [LEVEL_INFO] = {LOG_INFO, 20000, "32"}, [LEVEL_WARN] = {LOG_WARNING, 30000, "33"},
    [LEVEL_ERROR] = {LOG_ERR, 40000, "31"},
};

static bool to_journal;
static bool in_colour;

static void find_destination(void)
{
    struct stat status = {0};
    fstat(STDERR_FILENO, &status);
    g_autofree char *stream = g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    to_journal = g_strcmp0(g_getenv("JOURNAL_STREAM"), stream) == 0;
    in_colour = isatty(STDERR_FILENO) && !g_getenv("NO_COLOR") && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

static bool is_dangerous(gunichar character)
{
    bool turns_text =
        (character >= 0x202a && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return g_unichar_iscntrl(character) || character == 0x2028 || character == 0x2029 || turns_text;
}

void log_escape(GString *line, const char *text)
{
    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);
        bool valid = g_unichar_validate(character);
        const char *next = valid ? g_utf8_next_char(text) : text + 1;
        if (valid && !is_dangerous(character))
            g_string_append_len(line, text, next - text);
        else if (*text == '\n' || *text == '\r' || *text == '\t')
            g_string_append(line, *text == '\n' ? "\\n" : *text == '\r' ? "\\r" : "\\t");
        else if (next - text == 1)
            g_string_append_printf(line, "\\x%02x", (unsigned char)*text);
        else
            g_string_append_printf(line, "\\u%04x", character);
        text = next;
    }
}

static char *shortened(const char *text, int max)
{
    return g_strdup_printf("%.*s%s", max, text, strlen(text) > (size_t)max ? "..." : "");
}

static void append_plain(GString *line, const struct log_event *event, char **fields)
{
    if (!to_journal) {
        g_string_append_printf(line, "%s ", instant_format(clock_wall_ms(), (char[INSTANT_TEXT_SIZE]){0}));
        if (in_colour)
            g_string_append_printf(line, "\033[%sm", level_styles[event->level].colour);
        g_string_append_printf(line, "%5s%s ", log_level_name(event->level), in_colour ? "\033[0m" : "");
    }
    log_escape(line, event->logger);
    g_string_append(line, ": ");
    log_escape(line, event->message);
    for (char **field = fields; *field && **field; field++) {
        g_string_append(line, " [");
        log_escape(line, *field);
        g_string_append_c(line, ']');
    }
}

/* What the structured formats draw on. */
struct facts {
    const struct log_event *event;
    const char *application;
    int64_t wall_ms;
    char instant[INSTANT_TEXT_SIZE];
    char thread[16];
};

static void add_text(cJSON *object, const char *name, const char *text)
{
    g_autofree char *valid_name = g_utf8_make_valid(name, -1);
    g_autofree char *valid_text = g_utf8_make_valid(text, -1);
    cJSON_AddStringToObject(object, valid_name, valid_text);
}

static void describe_for_ecs(cJSON *json, const struct facts *facts)
{
    add_text(json, "@timestamp", facts->instant);
    cJSON *log = cJSON_AddObjectToObject(json, "log");
    add_text(log, "level", log_level_name(facts->event->level));
    add_text(log, "logger", facts->event->logger);
    cJSON *process = cJSON_AddObjectToObject(json, "process");
    cJSON_AddNumberToObject(process, "pid", getpid());
    add_text(cJSON_AddObjectToObject(process, "thread"), "name", facts->thread);
    cJSON *service = cJSON_AddObjectToObject(json, "service");
    add_text(service, "name", facts->application);
    add_text(service, "version", TASKD_VERSION);
    add_text(json, "message", facts->event->message);
    add_text(cJSON_AddObjectToObject(json, "ecs"), "version", "8.11");
}

static void describe_for_logstash(cJSON *json, const struct facts *facts)
{
    add_text(json, "@timestamp", facts->instant);
    add_text(json, "@version", "1");
    add_text(json, "message", facts->event->message);
    add_text(json, "logger_name", facts->event->logger);
    add_text(json, "thread_name", facts->thread);
    add_text(json, "level", log_level_name(facts->event->level));
    cJSON_AddNumberToObject(json, "level_value", level_styles[facts->event->level].logback_value);
}

static void describe_for_gelf(cJSON *json, const struct facts *facts)
{
    add_text(json, "version", "1.1");
    add_text(json, "short_message", *facts->event->message ? facts->event->message : "(blank)");
    cJSON_AddNumberToObject(json, "timestamp", (double)facts->wall_ms / 1000);
    cJSON_AddNumberToObject(json, "level", level_styles[facts->event->level].priority);
    add_text(json, "_level_name", log_level_name(facts->event->level));
    cJSON_AddNumberToObject(json, "_process_pid", getpid());
    add_text(json, "_process_thread_name", facts->thread);
    add_text(json, "host", facts->application);
    add_text(json, "_service_version", TASKD_VERSION);
    add_text(json, "_log_logger", facts->event->logger);
}

static const struct structured_format {
    const char *name;
    void (*describe)(cJSON *json, const struct facts *facts);
    const char *field_prefix;
} structured_formats[] = {
    {"ecs", describe_for_ecs, ""},
    {"logstash", describe_for_logstash, ""},
    {"gelf", describe_for_gelf, "_"},
};

static const struct structured_format *find_format(const char *name)
{
    for (size_t i = 0; name && i < G_N_ELEMENTS(structured_formats); i++)
        if (g_ascii_strcasecmp(name, structured_formats[i].name) == 0)
            return &structured_formats[i];
    return NULL;
}

static void add_fields(cJSON *json, const char *prefix, char **fields)
{
    for (char **field = fields; *field; field++) {
        const char *equals = strchr(*field, '=');
        if (!equals)
            continue;
        GString *name = g_string_append_len(g_string_new(prefix), *field, equals - *field);
        /* Users name fields, and must not replace the level or the message. GELF reserves _id. */
        if (cJSON_GetObjectItemCaseSensitive(json, name->str) || g_str_equal(name->str, "_id"))
            g_string_insert(name, (gssize)strlen(prefix), "context_");
        if (!cJSON_GetObjectItemCaseSensitive(json, name->str))
            add_text(json, name->str, equals + 1);
        g_string_free(name, true);
    }
}

static void append_structured(GString *line, const struct structured_format *format, const char *application,
                              const struct log_event *event, char **fields)
{
    struct facts facts = {event, application ? application : "taskd", clock_wall_ms(), "", ""};
    instant_format(facts.wall_ms, facts.instant);
    pthread_getname_np(pthread_self(), facts.thread, sizeof facts.thread);
    cJSON *json = cJSON_CreateObject();
    format->describe(json, &facts);
    add_fields(json, format->field_prefix, fields);
    char *text = cJSON_PrintUnformatted(json);
    /* cJSON escapes only what lies below the space. */
    for (const char *at = text; at && *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (is_dangerous(character))
            g_string_append_printf(line, "\\u%04x", character);
        else
            g_string_append_unichar(line, character);
    }
    cJSON_free(text);
    cJSON_Delete(json);
}

char *log_line(const struct log_style *style, const struct log_event *event)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_destination);

    g_autofree char *message = shortened(event->message, MESSAGE_MAX_BYTES);
    g_autofree char *context = shortened(event->context ? event->context : "", CONTEXT_MAX_BYTES);
    g_auto(GStrv) fields = g_strsplit(context, "\n", -1);
    struct log_event shown = {event->logger, event->level, context, message};

    GString *line = g_string_new(NULL);
    if (to_journal)
        g_string_printf(line, "<%d>", level_styles[event->level].priority);
    const struct structured_format *format = find_format(style->format);
    if (format)
        append_structured(line, format, style->application_name, &shown, fields);
    else
        append_plain(line, &shown, fields);
    return g_string_free(g_string_append_c(line, '\n'), false);
}
