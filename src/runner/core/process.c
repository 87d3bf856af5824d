/* The daemon's end of a host process: starting it, watching its sockets and reaping it. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "host/runtime/wire.h"
#include "runner/core/host.h"

void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

int host_process_spawn(struct host *host, const char *const *arguments, const int given[2],
                       struct host_process *process)
{
    int supervisor[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, supervisor) < 0)
        return errno;
    const int fds[] = {supervisor[1], given[0], given[1]};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    /* By way of free numbers, since one may now have the number that another is to get. */
    int spare = MAX(MAX(fds[0], fds[1]), MAX(fds[2], HOST_SETTINGS_FD)) + 1;
    bool in_the_way = MIN(fds[0], MIN(fds[1], fds[2])) < HOST_FIRST_FREE_FD;
    for (int i = 0; in_the_way && i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, in_the_way ? spare + i : fds[i], HOST_SUPERVISOR_FD + i);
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

    g_autoptr(GPtrArray) words = g_ptr_array_new();
    g_ptr_array_add(words, host_program);
    do
        g_ptr_array_add(words, (char *)*arguments);
    while (*arguments++);
    int failure = posix_spawn(&process->pid, host_program, &actions, &attributes, (char **)words->pdata,
                              host->version->environment);
    process->supervisor = supervisor[0];
    close(supervisor[1]);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static void read_control(struct host *host)
{
    if (!host->control_source || host->launcher->read_control(host))
        return;
    host->control_source = sd_event_source_disable_unref(host->control_source);
    if (!host->quitting && !host->has_survivors && !host->killed)
        timer_start(&host->deadline, (int64_t)STOP_TIMEOUT_SECONDS * G_USEC_PER_SEC);
}

static int on_control(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *host)
{
    read_control(host);
    return 0;
}

char *describe_end(const char *what, int status)
{
    if (!WIFSIGNALED(status))
        return g_strdup_printf("its %s exited with status %d", what, WEXITSTATUS(status));
    int number = WTERMSIG(status);
    g_autofree char *name = sigabbrev_np(number) ? g_strconcat("SIG", sigabbrev_np(number), NULL)
                                                 : g_strdup_printf("signal %d", number);
    return g_strdup_printf("its %s was killed by %s%s", what, name,
                           number == SIGKILL ? ", perhaps for lack of memory" : "");
}

struct reaping {
    struct async_work async;
    pid_t pid;
};

static void reap(struct async_work *async)
{
    g_autofree struct reaping *reaping = CONTAINER_OF(async, struct reaping, async);
    TEMP_FAILURE_RETRY(waitpid(reaping->pid, NULL, 0));
}

/* Off the loop: when thousands end together, a supervisor may wait long for a processor to exit on. */
static void reap_later(pid_t pid)
{
    struct reaping *reaping = g_new(struct reaping, 1);
    *reaping = (struct reaping){{.work = reap}, pid};
    async_work_start(&reaping->async, QUEUE_SPAWN);
}

static void note_survivors(struct host *host)
{
    pthread_mutex_lock(&plugin_lock);
    host->has_survivors = true;
    host_retire_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    log_warn("a host of %s has left a process that cannot be killed, since it belongs to another user; "
             "its tasks count as running until that ends",
             host->version->label);
}

/* The supervisor reports the end once everything below it is dead. If it was killed itself, it says nothing.
 */
static int on_supervisor(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct host *host = context;
    static struct {
        struct host_end end;
        char text[HOST_LAST_OUTPUT_MAX];
    } packet;
    int supervisor_status = 0;
    ssize_t size;
    while ((size = recv(fd, &packet, sizeof packet, MSG_DONTWAIT)) == sizeof packet.end &&
           packet.end.has_survivors)
        note_survivors(host);
    if (size < 0 && errno == EAGAIN)
        return 0;
    bool told = size >= (ssize_t)sizeof packet.end;
    if (size > (ssize_t)sizeof packet.end)
        host->last_output = g_bytes_new(packet.text, size - sizeof packet.end);
    /* Killed even after its report, since a stopped supervisor would make the wait below endless. */
    kill(-host->process.pid, SIGKILL);
    read_control(host);
    pthread_mutex_lock(&plugin_lock);
    pid_t pid = host->process.pid;
    host->process.pid = 0;
    pthread_mutex_unlock(&plugin_lock);
    if (told && source)
        reap_later(pid);
    else
        TEMP_FAILURE_RETRY(waitpid(pid, &supervisor_status, 0));

    host->cause_may_pass = told && packet.end.start_error;
    g_autofree char *cause =
        host->cause_may_pass
            ? g_strdup_printf("cannot start a process: %s", g_strerror(packet.end.start_error))
            : describe_end(host->runner->is_program ? "program" : "host",
                           told ? packet.end.status : supervisor_status);
    host_ended(host, cause);
    return 0;
}

struct spawning {
    struct async_work async;
    struct host *host;
    struct host_process process;
    int failure;
};

/* Off the loop, since posix_spawn returns only when the child has had a processor and reached its exec. */
static void spawn(struct async_work *async)
{
    struct spawning *job = CONTAINER_OF(async, struct spawning, async);
    job->failure = job->host->launcher->spawn(job->host, &job->process);
}

static void on_spawned(struct async_work *async)
{
    g_autofree struct spawning *job = CONTAINER_OF(async, struct spawning, async);
    struct host *host = job->host;
    if (host->state == HOST_ENDED)
        return; /* taskd is stopping, which closes the supervisor's socket */
    /* Edge-triggered, or each turn of the loop would hear again of all the hosts that are ending. */
    int failure = job->failure
                      ?: -sd_event_add_io(loop_events(), &host->supervisor_source, job->process.supervisor,
                                          EPOLLIN | EPOLLET, on_supervisor, host);
    failure =
        failure
            ?: -sd_event_add_io(loop_events(), &host->control_source, job->process.control,
                                EPOLLIN | (host->launcher->reads_in_parts ? 0 : EPOLLET), on_control, host);
    if (failure && !job->failure) {
        kill(-job->process.pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(job->process.pid, NULL, 0));
    }

    pthread_mutex_lock(&plugin_lock);
    host->process = job->process;
    if (failure)
        host->process.pid = 0;
    if (host->killed)
        host_process_kill_locked(host);
    pthread_mutex_unlock(&plugin_lock);
    if (failure)
        host_start_failed(host, "start", host_program, failure);
}

void host_process_start(struct host *host, const struct launcher *launcher)
{
    struct spawning *job = g_new(struct spawning, 1);
    *job = (struct spawning){{.work = spawn, .done = on_spawned}, host, .process = host->process};
    host->launcher = launcher;
    async_work_start(&job->async, QUEUE_SPAWN);
}

void host_process_kill_locked(const struct host *host)
{
    if (host->process.supervisor < 0 || host->process.pid <= 0)
        return;
    shutdown(host->process.supervisor, SHUT_WR);
    kill(host->process.pid, SIGCONT); /* a stopped supervisor would kill nothing */
}

bool host_process_await(struct host *host, int64_t deadline_us)
{
    while (host->process.supervisor >= 0) {
        struct pollfd supervisor = {host->process.supervisor, POLLIN, 0};
        int timeout_ms = (int)(MAX(deadline_us - clock_steady_us(), 0) / 1000);
        if (TEMP_FAILURE_RETRY(poll(&supervisor, 1, timeout_ms)) <= 0)
            return false;
        on_supervisor(NULL, supervisor.fd, 0, host);
    }
    return true;
}

void host_process_release_locked(struct host *host)
{
    host->supervisor_source = sd_event_source_disable_unref(host->supervisor_source);
    host->control_source = sd_event_source_disable_unref(host->control_source);
    close_if_open(host->process.supervisor);
    close_if_open(host->process.control);
    host->process = (struct host_process){.supervisor = -1, .control = -1};
}
