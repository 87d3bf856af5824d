/* One run of a program's command: starting it, its control connection, and what it prints. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/log.h"
#include "config/source.h"
#include "host/runtime/module.h"
#include "runner/program/program.h"

enum { TEXT_MAX = 8 * 1024, LAST_PRINTED_MAX = 4 * 1024 };

static struct sockaddr_un address_through(int fd, const char *rest)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", fd, rest);
    return address;
}

static int close_after_failure(int fd)
{
    int failure = errno;
    close_if_open(fd);
    errno = failure;
    return -1;
}

int instance_connect(const struct instance *instance)
{
    struct sockaddr_un address = address_through(instance->address, "");
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool connected = fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 &&
                     connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
    return connected ? fd : close_after_failure(fd);
}

/*
 * The socket has a name only for a moment, in a private folder. After that it can be reached only through the
 * daemon's descriptor for it. An abstract name would let any local user run handlers.
 */
static int listen_privately(struct instance *instance)
{
    static _Atomic unsigned serial;
    const char *path = instance->host.version->file.folder;
    g_autofree char *name = g_strdup_printf("/socket-%u", ++serial);
    g_mkdir_with_parents(path, 0700);
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd = folder < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = address_through(folder, name);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0) {
        instance->address = open(address.sun_path, O_PATH | O_CLOEXEC);
        unlink(address.sun_path);
    }
    if (instance->address < 0 || listen(fd, SOMAXCONN) < 0)
        fd = close_after_failure(fd);
    close_after_failure(folder);
    return fd;
}

static GString *start_message(const struct version *version)
{
    pthread_mutex_lock(&plugin_lock);
    enum isolation isolation = version->isolation;
    pthread_mutex_unlock(&plugin_lock);
    GString *line = g_string_new("start 0 {");
    line_add_text(line, "\"plugin\":", version->name);
    line_add_settings(line, ",\"settings\":", version->configured->settings);
    if (isolation != ISOLATION_UNSET)
        line_add_text(line, ",\"isolation\":", isolation_words[isolation]);
    if (version->file.copy)
        line_add_text(line, ",\"source\":", version->file.copy);
    return g_string_append(line, "}\n");
}

/* Only very large settings make this wait. A program that does not read them fails by its start-timeout. */
static void send_start(int control, const struct version *version)
{
    g_autoptr(GString) line = start_message(version);
    fcntl(control, F_SETFL, 0);
    setsockopt(control, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = LOAD_TIMEOUT_SECONDS},
               sizeof(struct timeval));
    send(control, line->str, line->len, MSG_NOSIGNAL);
}

static int spawn(struct host *host, struct host_process *process)
{
    struct instance *instance = (struct instance *)host;
    const struct version *version = host->version;
    g_autoptr(GPtrArray) arguments = g_ptr_array_new();
    const char *first[] = {version->name, HOST_PROGRAM, version->configured->directory ?: ".", TASKD_VERSION};
    for (size_t i = 0; i < G_N_ELEMENTS(first); i++)
        g_ptr_array_add(arguments, (char *)first[i]);
    for (unsigned i = 0; i <= g_strv_length(version->file.command); i++)
        g_ptr_array_add(arguments, version->file.command[i]);

    int listener = listen_privately(instance);
    process->control = listener < 0 ? -1 : instance_connect(instance);
    int failure = process->control < 0
                      ? errno
                      : host_process_spawn(host, (const char *const *)arguments->pdata,
                                           (int[]){listener, instance->output_writer}, process);
    close_if_open(listener);
    close(instance->output_writer);
    if (!failure)
        send_start(process->control, version);
    return failure;
}

bool output_drain(int fd, void (*take)(const char *bytes, size_t size, void *context), void *context)
{
    /* Bounded, so that a process which never stops printing holds up nobody. */
    enum { CHUNKS_MAX = 16 };
    char chunk[8192];
    ssize_t size = sizeof chunk;
    for (int i = 0; i < CHUNKS_MAX && size == sizeof chunk; i++)
        if ((size = read(fd, chunk, sizeof chunk)) > 0)
            take(chunk, size, context);
    return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

static void pass_on(const char *bytes, size_t size, void *context)
{
    GString *last = ((struct instance *)context)->last_printed;
    log_pass_on(bytes, size);
    g_string_append_len(last, bytes, (gssize)size);
    if (last->len > LAST_PRINTED_MAX)
        g_string_erase(last, 0, (gssize)last->len - LAST_PRINTED_MAX);
}

static int on_output(sd_event_source *source, int fd, UNUSED uint32_t events, void *instance)
{
    if (!output_drain(fd, pass_on, instance))
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    return 0;
}

/* The place of a field's value among `words`, or -1. */
static int find_word(const struct program_message *message, const char *name, const char *const *words)
{
    const char *value = cJSON_GetStringValue(message_field(message, name));
    for (int i = 0; value && words[i]; i++)
        if (g_str_equal(value, words[i]))
            return i;
    return -1;
}

/* Sorted, since some languages keep the members of an object in a new order at each start. */
static char **read_handlers(const cJSON *handlers, GError **error)
{
    int count = cJSON_IsObject(handlers) ? cJSON_GetArraySize(handlers) : 0;
    if (count < 1 || count > HANDLERS_MAX) {
        error_set(error, ERROR_INVALID, "it declares %d handlers; a plugin needs 1 to %d", count,
                  HANDLERS_MAX);
        return NULL;
    }
    g_auto(GStrv) names = g_new0(char *, count + 1);
    size_t used = 0;
    for (const cJSON *handler = handlers->child; handler; handler = handler->next) {
        const char *fault = !handler_name_is_valid(handler->string)
                                ? "must have a name of up to 64 letters, digits, '.', '_' and '-'"
                            : g_strv_contains((const char *const *)names, handler->string)
                                ? "is declared twice"
                            : !cJSON_IsObject(handler) ? "must be declared with an object of keys"
                                                       : NULL;
        for (const cJSON *key = handler->child; key && !fault; key = key->next)
            if (cJSON_IsObject(key) || cJSON_IsArray(key))
                fault = "must declare flat keys, such as \"retry.delay\", with one value each";
        if (fault) {
            error_set(error, ERROR_INVALID, "its handler \"%.100s\" %s", handler->string, fault);
            return NULL;
        }
        names[used++] = g_strdup(handler->string);
    }
    qsort(names, used, sizeof *names, compare_texts);
    return g_steal_pointer(&names);
}

static bool settle_mode(struct instance *instance, const struct program_message *hello, GError **error)
{
    static const char *const modes[] = {"single", "forking", "shared", NULL};
    struct host *host = &instance->host;
    struct version *version = host->version;
    int mode = find_word(hello, "mode", modes);
    int asked =
        message_field(hello, "isolation") ? find_word(hello, "isolation", isolation_words) : ISOLATION_WORKER;
    if (mode < 0 || (asked != ISOLATION_WORKER && asked != ISOLATION_PLUGIN))
        return error_set(
            error, ERROR_INVALID,
            "its hello needs a mode of single, forking or shared, and an isolation of worker or plugin");
    instance->mode = mode;
    version_settle_isolation(host, asked == ISOLATION_PLUGIN);
    if (version->isolation == ISOLATION_PLUGIN)
        return mode == MODE_SHARED ||
               error_set(error, ERROR_INVALID,
                         "in mode %s it cannot share one process; choose `isolation: worker`", modes[mode]);

    pthread_mutex_lock(&plugin_lock);
    version->forks_workers = mode == MODE_FORKING;
    if (version->forks_workers && version->on_trial && !host->retired) {
        host->kind = HOST_FOR_ALL;
        version->shared = host;
    }
    pthread_mutex_unlock(&plugin_lock);
    return mode == MODE_FORKING || host->kind == HOST_FOR_ONE_THREAD ||
           error_set(error, ERROR_INVALID,
                     "it no longer forks its workers, and is started again for each thread");
}

static bool take_hello(struct instance *instance, const struct program_message *hello, GError **error)
{
    struct host *host = &instance->host;
    int64_t protocol = 0;
    if (!message_integer(hello, "protocol", &protocol) || protocol != PROTOCOL_VERSION)
        return error_set(error, ERROR_INVALID,
                         "it needs protocol %" PRId64
                         ", and this taskd speaks %d; use an SDK of the same release as taskd",
                         protocol, PROTOCOL_VERSION);
    const cJSON *declared = message_field(hello, "handlers");
    g_auto(GStrv) handlers = read_handlers(declared, error);
    if (!handlers || !settle_mode(instance, hello, error))
        return false;
    instance->pidfd = (int)syscall(SYS_pidfd_open, instance->sender.pid, 0);
    if (instance->pidfd < 0 && errno != ESRCH)
        return error_set(error, ERROR_SYSTEM, "cannot watch its process: %s", g_strerror(errno));
    if (instance->pidfd < 0 || !family_find(&instance->family, host->process.pid, instance->sender.pid))
        return error_set(error, ERROR_INVALID,
                         "the process that said hello has ended, or was not started by the command");
    if (!host->version->declared)
        host->version->declared = cJSON_Duplicate(declared, true);

    /* From now on what a host of one thread prints is its task's, and that thread reads it. */
    output_drain(instance->output, pass_on, instance);
    g_string_truncate(instance->last_printed, 0);
    if (host->kind == HOST_FOR_ONE_THREAD && instance->mode != MODE_FORKING)
        sd_event_source_set_enabled(instance->output_source, SD_EVENT_OFF);
    host_loaded(host, handlers);
    return true;
}

static void take_exit(struct host *host, const struct program_message *message)
{
    int64_t worker = 0, status = 0, signal = 0;
    message_integer(message, "worker", &worker);
    message_integer(message, "status", &status);
    message_integer(message, "signal", &signal);
    struct plugin_call *parent = NULL;
    pthread_mutex_lock(&plugin_lock);
    for (GList *link = host->channels.head; link && worker; link = link->next) {
        struct connection *connection = link->data;
        if (connection->worker != worker || connection->has_exited)
            continue;
        connection->has_exited = true;
        connection->exit_status = W_EXITCODE((int)(status & 0xff), (int)(signal & 0x7f));
        parent = connection->awaits_child ? connection->channel.call : parent;
    }
    pthread_mutex_unlock(&plugin_lock);
    if (parent && parent->host_died)
        parent->host_died(parent);
}

/* A program that is started for each thread says the same each time. */
static void take_log(struct version *version, const struct program_message *message)
{
    g_autofree char *text = g_strchomp(message_text(message, TEXT_MAX));
    if (g_strcmp0(text, version->last_logged) == 0)
        return;
    log_info("%s: %s", version->label, text);
    g_free(version->last_logged);
    version->last_logged = g_steal_pointer(&text);
}

static bool take_message(struct instance *instance, const struct program_message *message, GError **error)
{
    struct host *host = &instance->host;
    bool starting = host->state == HOST_STARTING;
    if (message_is(message, "log")) {
        take_log(host->version, message);
    } else if (starting && message_is(message, "hello")) {
        return take_hello(instance, message, error);
    } else if (starting && message_is(message, "fail")) {
        g_autofree char *reason = g_strchomp(message_text(message, TEXT_MAX));
        /* Not killed at once, since it may still be printing the details. */
        pthread_mutex_lock(&plugin_lock);
        host->cause = host->cause ?: g_strdup(*reason ? reason : "it failed without saying why");
        pthread_mutex_unlock(&plugin_lock);
        timer_start(&host->deadline, G_USEC_PER_SEC);
    } else if (!starting && message_is(message, "exited")) {
        take_exit(host, message);
    } else {
        return error_set(error, ERROR_INVALID,
                         "it broke the protocol: it sent \"%s\" out of turn on its control connection",
                         message->verb);
    }
    return true;
}

static bool take_messages(struct instance *instance, GError **error)
{
    for (const struct program_message *message;
         (message = reader_next(&instance->reader, TEXT_MAX + 1, error));)
        if (!take_message(instance, message, error))
            return false;
    g_prefix_error(error, "it broke the protocol: it sent ");
    return !*error;
}

static bool read_control(struct host *host)
{
    struct instance *instance = (struct instance *)host;
    ssize_t size = reader_fill(&instance->reader, host->process.control, &instance->sender);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR);
    g_autoptr(GError) error = NULL;
    /* A program that has ended already is known by its exit status, not by its hello. */
    if (host->killed || (host->state == HOST_STARTING && !host->process.pid))
        return false;
    if (take_messages(instance, &error))
        return true;
    pthread_mutex_lock(&plugin_lock);
    host->blames_none = true;
    host_kill_locked(host, error->message);
    pthread_mutex_unlock(&plugin_lock);
    return false;
}

void instance_load(struct host *host)
{
    static const struct launcher launcher = {spawn, read_control, .reads_in_parts = true};
    struct instance *instance = (struct instance *)host;
    int output[2] = {-1, -1};
    int failure = pipe2(output, O_CLOEXEC) < 0 || fcntl(output[0], F_SETFL, O_NONBLOCK) < 0
                      ? errno
                      : -sd_event_add_io(loop_events(), &instance->output_source, output[0], EPOLLIN,
                                         on_output, instance);
    instance->output = output[0];
    instance->output_writer = output[1];
    instance->address = instance->pidfd = instance->sender.fd = -1;
    instance->last_printed = g_string_new("");
    if (!failure) {
        host_process_start(host, &launcher);
        return;
    }
    close_if_open(output[1]);
    host_start_failed(host, "make", "a pipe for its output", failure);
}

void instance_unload_locked(struct host *host)
{
    struct instance *instance = (struct instance *)host;
    while (host->channels.head)
        channel_detach_locked(host->channels.head->data);
    sd_event_source_set_enabled(instance->output_source, SD_EVENT_ON);
    signal_process(instance->pidfd, SIGTERM);
}

void instance_release_locked(struct host *host)
{
    struct instance *instance = (struct instance *)host;
    if (!instance->last_printed)
        return; /* it never began to start */
    if (!host->was_ready || host->kind == HOST_FOR_ALL || !host->calls)
        output_drain(instance->output, pass_on, instance);
    GString *printed = g_steal_pointer(&instance->last_printed);
    g_autofree char *text = g_strstrip(g_utf8_make_valid(printed->str, (gssize)printed->len));
    g_string_free(printed, true);
    if (*text && host->cause && !host->was_ready) {
        g_autofree char *cause = host->cause;
        host->cause = g_strdup_printf("%s\n%s", cause, text);
    }
    host->blames_none |= instance->mode == MODE_FORKING;

    instance->output_source = sd_event_source_disable_unref(instance->output_source);
    reader_clear(&instance->reader);
    int *fds[] = {&instance->output, &instance->address, &instance->pidfd, &instance->sender.fd};
    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++) {
        close_if_open(*fds[i]);
        *fds[i] = -1;
    }
}
