/* Levels and output. log_line.c does the formatting. */
#include "base/log.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/async_writer.h"
#include "base/log_line.h"

#define LOGGER "taskd.daemon"
#define ROOT "ROOT"

static const char *const level_names[] = {
    [LEVEL_INHERIT] = NULL, [LEVEL_TRACE] = "TRACE", [LEVEL_DEBUG] = "DEBUG", [LEVEL_INFO] = "INFO",
    [LEVEL_WARN] = "WARN",  [LEVEL_ERROR] = "ERROR", [LEVEL_OFF] = "OFF",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next three */
static GTree *levels;                                    /* logger to its configured level */
static enum log_level root_level = LEVEL_INFO;
static struct log_style style;

/* No logger is below this level, so most disabled messages cost one comparison. */
static _Atomic enum log_level lowest_level = LEVEL_INFO;

const char *log_level_name(enum log_level level)
{
    return level_names[level];
}

bool log_level_parse(const char *text, enum log_level *level)
{
    /* Spring takes FATAL for ERROR, and false for OFF since YAML reads `off` so. */
    if (g_ascii_strcasecmp(text, "FATAL") == 0)
        text = "ERROR";
    if (g_ascii_strcasecmp(text, "false") == 0)
        text = "OFF";
    for (enum log_level candidate = LEVEL_TRACE; candidate <= LEVEL_OFF; candidate++)
        if (g_ascii_strcasecmp(text, level_names[candidate]) == 0) {
            *level = candidate;
            return true;
        }
    return false;
}

static GTree *levels_locked(void)
{
    if (!levels)
        levels = g_tree_new((GCompareFunc)strcmp);
    return levels;
}

/* Also registers the logger and its ancestors, for log_each_logger. */
static enum log_level effective_level_locked(const char *logger)
{
    g_autofree char *name = g_strdup(logger);
    for (;;) {
        void *level = NULL;
        if (!g_tree_lookup_extended(levels_locked(), name, NULL, &level))
            g_tree_insert(levels, (void *)g_intern_string(name), NULL);
        if (level)
            return GPOINTER_TO_INT(level);
        char *dot = strrchr(name, '.');
        if (!dot)
            return root_level;
        *dot = '\0';
    }
}

bool log_enabled(const char *logger, enum log_level level)
{
    if (level < atomic_load_explicit(&lowest_level, memory_order_relaxed))
        return false;
    pthread_mutex_lock(&lock);
    bool enabled = level >= effective_level_locked(logger);
    pthread_mutex_unlock(&lock);
    return enabled;
}

void log_set_level(const char *logger, enum log_level level)
{
    static unsigned loggers_at[LEVEL_OFF + 1];
    pthread_mutex_lock(&lock);
    if (g_ascii_strcasecmp(logger, ROOT) == 0) {
        root_level = level == LEVEL_INHERIT ? LEVEL_INFO : level;
    } else {
        effective_level_locked(logger);
        enum log_level former = GPOINTER_TO_INT(g_tree_lookup(levels, logger));
        loggers_at[former] -= former != LEVEL_INHERIT;
        loggers_at[level]++;
        g_tree_insert(levels, (void *)g_intern_string(logger), GINT_TO_POINTER(level));
    }
    enum log_level lowest = LEVEL_TRACE;
    while (lowest < root_level && !loggers_at[lowest])
        lowest++;
    lowest_level = lowest;
    pthread_mutex_unlock(&lock);
}

void log_each_logger(void (*visit)(const char *logger, enum log_level configured, enum log_level effective,
                                   void *context),
                     void *context)
{
    pthread_mutex_lock(&lock);
    visit(ROOT, root_level, root_level, context);
    for (GTreeNode *node = g_tree_node_first(levels_locked()); node; node = g_tree_node_next(node)) {
        const char *name = g_tree_node_key(node);
        visit(name, GPOINTER_TO_INT(g_tree_node_value(node)), effective_level_locked(name), context);
    }
    pthread_mutex_unlock(&lock);
}

void log_set_format(const char *format, const char *application_name)
{
    pthread_mutex_lock(&lock);
    style = (struct log_style){g_intern_string(format), g_intern_string(application_name)};
    pthread_mutex_unlock(&lock);
}

/* Not through stdio, whose lock a stalled write would keep from the rest of the process. */
static void write_line(const char *line)
{
    while (*line) {
        ssize_t written = write(STDERR_FILENO, line, strlen(line));
        if (written >= 0)
            line += written;
        else if (errno == EAGAIN) /* whoever shares the stream may have made it non-blocking */
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void report_loss(size_t lines)
{
    log_warn("%zu lines of this log were dropped while nothing read it", lines);
}

static struct async_writer writer = {
    .thread_name = "taskd-log", .deliver = write_line, .report_loss = report_loss};

void log_detach(void)
{
    struct stat stream;
    if (fstat(STDERR_FILENO, &stream) == 0 && !S_ISREG(stream.st_mode))
        async_writer_open(&writer);
}

void log_flush(void)
{
    async_writer_flush(&writer);
}

void log_pass_on(const char *bytes, size_t size)
{
    g_autofree char *text = g_malloc0(size + 1);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(bytes[i] ?: '?');
    async_writer_send(&writer, text);
}

void log_write(const char *logger, enum log_level level, const char *context, const char *format, ...)
{
    int callers_errno = errno;
    if (!log_enabled(logger, level))
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    struct log_style current_style = style;
    pthread_mutex_unlock(&lock);
    g_autofree char *line = log_line(&current_style, &(struct log_event){logger, level, context, message});
    async_writer_send(&writer, line);
    errno = callers_errno;
}
