/* The daemon's end of a host process: starting it, hearing it out and reaping it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "plugin/internal.h"
#include "plugin/report.h"

static char *program;
static char *shipped_folder;

/* Strays are found through /proc, and numbers from another namespace would name the wrong processes. */
static bool check_proc(GError **error)
{
    g_autofree char *pid = g_file_read_link("/proc/self", NULL);
    if (!pid)
        return error_set(error, ERROR_SYSTEM,
                         "/proc is not mounted, and taskd needs it to find its files and the processes of "
                         "tasks; mount it with `mount -t proc proc /proc`");
    return g_ascii_strtoll(pid, NULL, 10) == getpid() ||
           error_set(error, ERROR_SYSTEM,
                     "/proc belongs to another PID namespace, so taskd cannot find the processes of tasks; "
                     "mount a new one, as `unshare --mount-proc` does");
}

bool host_program_find(GError **error)
{
    if (!check_proc(error))
        return false;
    /* Beside a program in the build folder, installed, and above the tools that are built with it. */
    static const char *const homes[] = {".", "../lib/taskd", ".."};
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ?: "");
    for (size_t i = 0; i < G_N_ELEMENTS(homes) && !program; i++) {
        g_autofree char *home = g_canonicalize_filename(homes[i], folder);
        g_autofree char *candidate = g_build_filename(home, "taskd-host", NULL);
        if (g_file_test(candidate, G_FILE_TEST_EXISTS)) {
            program = g_steal_pointer(&candidate);
            shipped_folder = g_build_filename(home, "plugins", NULL);
        }
    }
    return program ||
           error_set(error, ERROR_SYSTEM,
                     "taskd-host is neither in %s nor in %s/../lib/taskd; install taskd with `make install`",
                     folder, folder);
}

const char *shipped_plugins_folder(void)
{
    return shipped_folder;
}

/* `fds` become the host's descriptors from HOST_LIFELINE_FD on. Returns 0 or an errno. */
static int spawn(struct host *host, const int fds[3])
{
    const struct version *version = host->version;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    /* By way of free numbers, since one may now have the number that another is to get. */
    int spare = MAX(MAX(fds[0], fds[1]), MAX(fds[2], HOST_SETTINGS_FD)) + 1;
    bool in_the_way = MIN(fds[0], MIN(fds[1], fds[2])) < HOST_FIRST_FREE_FD;
    for (int i = 0; in_the_way && i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, in_the_way ? spare + i : fds[i], HOST_LIFELINE_FD + i);
    posix_spawn_file_actions_addclosefrom_np(&actions, HOST_FIRST_FREE_FD);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);

    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    /* Not a session: the scheduler would make that a group of its own, outside which nice means nothing. */
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    const char *arguments[] = {program,
                               version->name,
                               version->isolation == ISOLATION_UNSET ? HOST_AS_ASKED
                               : host->kind == HOST_FOR_ALL          ? HOST_SHARED
                                                                     : HOST_PRIVATE,
                               version->file.copy,
                               TASKD_VERSION,
                               NULL};
    int failure = posix_spawn(&host->spawn.pid, program, &actions, &attributes, (char **)arguments,
                              version->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static void refuse_twin_locked(struct host *host, const struct report_header *report)
{
    for (GList *link = host->twins.head; link; link = link->next) {
        struct twin *twin = link->data;
        if (twin->serial == report->twin) {
            twin->refusal = report->error_number;
            bell_ring(&twin->dialogue.slot->daemon_bell);
        }
    }
    /* The plugin has used up the host's descriptors, which a new host cures. */
    if (report->error_number == EMFILE)
        host_retire_locked(host);
    else
        hosts_retire_idle_locked(UINT_MAX);
}

/* False if there was none to read. */
static bool read_report(struct host *host)
{
    static char packet[sizeof(struct report_header) + REPORT_TEXT_MOST + 1];
    if (!host->process.control_source)
        return false;
    ssize_t size = recv(host->process.control, packet, sizeof packet, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (size < 0 && errno == ECONNRESET)
        return true; /* only says that orders were left unread; reports may follow */
    if (size <= 0) {
        host->process.control_source = sd_event_source_disable_unref(host->process.control_source);
        if (!host->quitting && !host->lingers)
            timer_start(&host->deadline, (int64_t)STOP_PATIENCE_SECONDS * G_USEC_PER_SEC);
        return false;
    }

    struct report_header report;
    g_autofree char *text = report_parse(packet, size, &report);
    if (text && report.kind == REPORT_READY) {
        version_settle_isolation(host, report.shared);
        host_loaded(host, text);
        return true;
    }
    pthread_mutex_lock(&plugin_lock);
    if (!text || (report.kind == REPORT_FAILED && host->state != HOST_STARTING)) {
        host_kill_locked(host, "its host sent garbage; the plugin wrote to a descriptor that is not its own");
    } else if (report.kind == REPORT_NO_TWIN) {
        refuse_twin_locked(host, &report);
    } else if (!host->cause) {
        host->cause_may_pass = report.error_number;
        host->cause = report.error_number
                          ? g_strdup_printf("cannot start a process: %s", g_strerror(report.error_number))
                          : g_steal_pointer(&text);
        host_retire_locked(host);
    }
    pthread_mutex_unlock(&plugin_lock);
    return true;
}

static void read_reports(struct host *host)
{
    enum { REPORTS_MAX = 10000 };
    for (int i = 0; i < REPORTS_MAX && read_report(host); i++)
        continue;
}

static int on_control(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *host)
{
    read_reports(host);
    return 0;
}

static char *describe_end(int status)
{
    if (!WIFSIGNALED(status))
        return g_strdup_printf("its host exited with status %d", WEXITSTATUS(status));
    int number = WTERMSIG(status);
    g_autofree char *name = sigabbrev_np(number) ? g_strconcat("SIG", sigabbrev_np(number), NULL)
                                                 : g_strdup_printf("signal %d", number);
    return g_strdup_printf("its host was killed by %s%s", name,
                           number == SIGKILL ? ", perhaps for lack of memory" : "");
}

struct reaping {
    struct errand errand;
    pid_t pid;
};

static void reap(struct errand *errand)
{
    TEMP_FAILURE_RETRY(waitpid(CONTAINER_OF(errand, struct reaping, errand)->pid, NULL, 0));
}

static void on_reaped(struct errand *errand)
{
    g_free(CONTAINER_OF(errand, struct reaping, errand));
}

/* Off the loop: when thousands end together, a warden may wait long for the processor that it needs to exit.
 */
static void reap_later(pid_t pid)
{
    struct reaping *reaping = g_new(struct reaping, 1);
    *reaping = (struct reaping){{.work = reap, .done = on_reaped}, pid};
    errand_start(&reaping->errand, ERRAND_SPAWN);
}

static void note_lingering(struct host *host)
{
    pthread_mutex_lock(&plugin_lock);
    host->lingers = true;
    host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    log_warn("a host of %s has left a process that cannot be killed, since it belongs to another user; "
             "its tasks count as running until that ends",
             host->version->label);
}

/* The warden reports the end once everything below it is dead. If it was killed itself, it says nothing. */
static int on_lifeline(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct host *host = context;
    static struct {
        struct host_end end;
        char text[HOST_LAST_OUTPUT_MAX];
    } packet;
    int warden_status = 0;
    ssize_t size;
    while ((size = recv(fd, &packet, sizeof packet, MSG_DONTWAIT)) == sizeof packet.end && packet.end.lingers)
        note_lingering(host);
    if (size < 0 && errno == EAGAIN)
        return 0;
    bool told = size >= (ssize_t)sizeof packet.end;
    if (size > (ssize_t)sizeof packet.end)
        host->last_output = g_bytes_new(packet.text, size - sizeof packet.end);
    /* Even if it has spoken: it may have been stopped since, and the wait below must be short. */
    kill(-host->process.pid, SIGKILL);
    read_reports(host);
    pthread_mutex_lock(&plugin_lock);
    pid_t pid = host->process.pid;
    host->process.pid = 0;
    pthread_mutex_unlock(&plugin_lock);
    if (told && source)
        reap_later(pid);
    else
        TEMP_FAILURE_RETRY(waitpid(pid, &warden_status, 0));

    g_autofree char *cause = describe_end(told ? packet.end.status : warden_status);
    host_ended(host, cause);
    return 0;
}

static int settings_file(GBytes *settings)
{
    size_t size;
    const void *bytes = g_bytes_get_data(settings, &size);
    int fd = memfd_create("taskd-settings", MFD_CLOEXEC);
    if (fd >= 0 && size > 0 && write(fd, bytes, size) != (ssize_t)size) {
        close(fd);
        return -1;
    }
    return fd;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Off the loop, since posix_spawn returns only when the child has had a processor and reached its exec. */
static void connect_and_spawn(struct errand *errand)
{
    struct host *host = CONTAINER_OF(errand, struct host, spawn.errand);
    int lifeline[2] = {-1, -1};
    int control[2] = {-1, -1};
    int settings = settings_file(host->version->settings);
    bool connected = settings >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lifeline) == 0 &&
                     socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) == 0;
    const int theirs[] = {lifeline[1], control[1], settings};
    host->spawn.failure = connected ? spawn(host, theirs) : errno;
    for (size_t i = 0; i < G_N_ELEMENTS(theirs); i++)
        close_if_open(theirs[i]);
    host->spawn.lifeline = lifeline[0];
    host->spawn.control = control[0];
}

static void on_spawned(struct errand *errand)
{
    struct host *host = CONTAINER_OF(errand, struct host, spawn.errand);
    if (host->state == HOST_ENDED)
        return; /* taskd is stopping, which closes the lifeline */
    /* Edge-triggered, or each turn of the loop would hear again of all the hosts that are ending. */
    int failure = host->spawn.failure
                      ?: -sd_event_add_io(loop_events(), &host->process.lifeline_source, host->spawn.lifeline,
                                          EPOLLIN | EPOLLET, on_lifeline, host);
    failure = failure
                  ?: -sd_event_add_io(loop_events(), &host->process.control_source, host->spawn.control,
                                      EPOLLIN | EPOLLET, on_control, host);
    if (failure && !host->spawn.failure) {
        kill(-host->spawn.pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(host->spawn.pid, NULL, 0));
    }

    pthread_mutex_lock(&plugin_lock);
    host->process.pid = failure ? 0 : host->spawn.pid;
    host->process.lifeline = host->spawn.lifeline;
    host->process.control = host->spawn.control;
    if (host->killed)
        host_process_kill_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (failure) {
        g_autofree char *cause = g_strdup_printf("cannot start %s: %s", program, g_strerror(failure));
        host_start_failed(host, cause);
    }
}

void host_process_start(struct host *host)
{
    host->spawn.errand = (struct errand){.work = connect_and_spawn, .done = on_spawned};
    errand_start(&host->spawn.errand, ERRAND_SPAWN);
}

int host_process_order_locked(const struct host *host, const struct order *order, int fd)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)order, sizeof *order}, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    return sendmsg(host->process.control, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

void host_process_quit_locked(const struct host *host)
{
    shutdown(host->process.control, SHUT_WR);
}

void host_process_kill_locked(const struct host *host)
{
    if (host->process.lifeline < 0 || host->process.pid <= 0)
        return;
    shutdown(host->process.lifeline, SHUT_WR);
    kill(host->process.pid, SIGCONT); /* a stopped warden would kill nothing */
}

bool host_process_await(struct host *host, int64_t deadline_us)
{
    while (host->process.lifeline >= 0) {
        struct pollfd lifeline = {host->process.lifeline, POLLIN, 0};
        int timeout_ms = (int)(MAX(deadline_us - clock_steady_us(), 0) / 1000);
        if (TEMP_FAILURE_RETRY(poll(&lifeline, 1, timeout_ms)) <= 0)
            return false;
        on_lifeline(NULL, lifeline.fd, 0, host);
    }
    return true;
}

void host_process_release(struct host *host)
{
    sd_event_source_disable_unref(host->process.lifeline_source);
    sd_event_source_disable_unref(host->process.control_source);
    close_if_open(host->process.lifeline);
    close_if_open(host->process.control);
    host->process = (typeof(host->process)){.lifeline = -1, .control = -1};
}
