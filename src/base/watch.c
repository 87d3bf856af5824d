/*
 * Editors and deployment tools replace files in many ways, so inotify watches folders, never files: the one
 * that a path ends in, each one that holds a symbolic link on the way, and the last that exists of a path
 * that does not. Events only trigger `changed`; their details are not passed on.
 */
#include "base/watch.h"

#include <errno.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"

#define LOGGER "taskd.watch"

#define QUIET_US 150000
/* For a file that is still open for writing. Bounded, since truncate(2) is followed by no close. */
#define WRITER_TIMEOUT_US 10000000
#define LINKS_MAX 40

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)
#define CONTENT_EVENTS (NAME_EVENTS | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB)

struct watch {
    const char *const *suffixes;
    enum watch_mode mode;
    void (*changed)(void);
    sd_event_source *source;
    int fd;
    GHashTable *folders; /* watch descriptor to whether any file in it matters */
    GHashTable *names;   /* of followed files, links and missing folders */
    GHashTable *writers; /* names that were written to and not yet closed */
    struct timer quiet;
    struct timer writers_silent;
    bool has_warned;
};

static void on_quiet(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, quiet);
    if (watch->mode == WATCH_AT_ONCE || !g_hash_table_size(watch->writers))
        watch->changed();
}

static void report_soon(struct watch *watch)
{
    if (!watch->quiet.source)
        timer_start(&watch->quiet, QUIET_US);
}

static void on_writers_silent(struct timer *timer)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, writers_silent);
    g_hash_table_remove_all(watch->writers);
    report_soon(watch);
}

static void track_writer(struct watch *watch, const char *name, uint32_t mask)
{
    if (mask & IN_MODIFY) {
        g_hash_table_add(watch->writers, g_strdup(name));
        timer_start(&watch->writers_silent, WRITER_TIMEOUT_US);
    } else if (!(mask & IN_ATTRIB)) {
        g_hash_table_remove(watch->writers, name);
    }
    if (!g_hash_table_size(watch->writers))
        timer_stop(&watch->writers_silent);
}

static bool has_suffix(const struct watch *watch, const char *name)
{
    for (const char *const *suffix = watch->suffixes; *suffix; suffix++)
        if (g_str_has_suffix(name, *suffix))
            return true;
    return false;
}

static void handle_event(struct watch *watch, const struct inotify_event *event)
{
    const char *name = event->len ? event->name : "";
    bool all_matters = g_hash_table_lookup(watch->folders, GINT_TO_POINTER(event->wd));
    if (g_hash_table_contains(watch->names, name) || (all_matters && has_suffix(watch, name))) {
        track_writer(watch, name, event->mask);
        if (watch->mode == WATCH_WHEN_QUIET)
            timer_stop(&watch->quiet);
        report_soon(watch);
    } else if (!*name || (all_matters && !(event->mask & IN_MODIFY))) {
        /* Another busy file in the folder, such as a log, must not postpone the report. */
        report_soon(watch);
    }
}

static void read_events(struct watch *watch)
{
    _Alignas(struct inotify_event) char buffer[4096];
    ssize_t size = read(watch->fd, buffer, sizeof buffer);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        handle_event(watch, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

static int on_events(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t mask, void *context)
{
    read_events(context);
    return 0;
}

bool watch_is_being_written(struct watch *watch, const char *name)
{
    read_events(watch);
    return g_hash_table_contains(watch->writers, name);
}

static void warn_once(struct watch *watch, const char *what)
{
    bool at_limit = errno == ENOSPC || errno == EMFILE;
    if (!watch->has_warned)
        log_warn("cannot watch %s: %s; run `taskd reload` after a change", what,
                 at_limit ? "a limit in fs.inotify is reached" : g_strerror(errno));
    watch->has_warned = true;
}

static void add_folder(struct watch *watch, const char *path, uint32_t events, bool all_matters)
{
    int descriptor = inotify_add_watch(watch->fd, path, events | IN_MASK_ADD | IN_ONLYDIR | IN_EXCL_UNLINK);
    if (descriptor < 0) {
        warn_once(watch, path);
        return;
    }
    all_matters |= g_hash_table_lookup(watch->folders, GINT_TO_POINTER(descriptor)) != NULL;
    g_hash_table_insert(watch->folders, GINT_TO_POINTER(descriptor), GINT_TO_POINTER(all_matters));
}

static void add_name(struct watch *watch, const char *folder, const char *name, uint32_t events)
{
    add_folder(watch, folder, events, false);
    g_hash_table_add(watch->names, g_strdup(name));
}

/* Resolves the path one name at a time, as the kernel does. */
static void follow_path(struct watch *watch, const char *path)
{
    g_autofree char *folder = g_path_is_absolute(path) ? g_strdup("/") : g_get_current_dir();
    g_autoptr(GString) rest = g_string_new(path);
    for (int links = 0; rest->len && links < LINKS_MAX;) {
        size_t length = strcspn(rest->str, "/");
        g_autofree char *name = g_strndup(rest->str, length);
        g_string_erase(rest, 0, (gssize)MIN(length + 1, rest->len));
        g_autofree char *next = g_canonicalize_filename(name, folder);
        g_autofree char *target = g_file_read_link(next, NULL);
        if (target) {
            links++;
            add_name(watch, folder, name, NAME_EVENTS);
            g_string_prepend(g_string_prepend_c(rest, '/'), target);
            if (g_path_is_absolute(target))
                folder[1] = '\0';
        } else if (g_file_test(next, G_FILE_TEST_IS_DIR)) {
            g_free(folder);
            folder = g_steal_pointer(&next);
        } else {
            add_name(watch, folder, name,
                     g_file_test(next, G_FILE_TEST_EXISTS) ? CONTENT_EVENTS : NAME_EVENTS);
            return;
        }
    }
    add_folder(watch, folder, CONTENT_EVENTS, true);
}

void watch_follow(struct watch *watch, const GPtrArray *paths)
{
    if (watch->fd < 0)
        return;
    g_autoptr(GHashTable) earlier = watch->folders;
    watch->folders = g_hash_table_new(NULL, NULL);
    g_hash_table_remove_all(watch->names);
    for (unsigned i = 0; i < paths->len; i++)
        follow_path(watch, paths->pdata[i]);

    GHashTableIter each;
    void *descriptor;
    for (g_hash_table_iter_init(&each, watch->folders); g_hash_table_iter_next(&each, &descriptor, NULL);)
        if (!g_hash_table_remove(earlier, descriptor))
            report_soon(watch);
    for (g_hash_table_iter_init(&each, earlier); g_hash_table_iter_next(&each, &descriptor, NULL);)
        inotify_rm_watch(watch->fd, GPOINTER_TO_INT(descriptor));
}

struct watch *watch_new(const char *const *suffixes, enum watch_mode mode, void (*changed)(void))
{
    struct watch *watch = g_new(struct watch, 1);
    *watch = (struct watch){
        .suffixes = suffixes,
        .mode = mode,
        .changed = changed,
        .fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
        .folders = g_hash_table_new(NULL, NULL),
        .names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .writers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .quiet.fire = on_quiet,
        .writers_silent.fire = on_writers_silent,
    };
    if (watch->fd < 0) {
        warn_once(watch, "files");
        return watch;
    }
    INVARIANT(sd_event_add_io(loop_events(), &watch->source, watch->fd, EPOLLIN, on_events, watch) >= 0);
    sd_event_source_set_io_fd_own(watch->source, true);
    return watch;
}

void watch_free(struct watch *watch)
{
    timer_stop(&watch->quiet);
    timer_stop(&watch->writers_silent);
    sd_event_source_disable_unref(watch->source);
    g_hash_table_unref(watch->folders);
    g_hash_table_unref(watch->names);
    g_hash_table_unref(watch->writers);
    g_free(watch);
}
