/*
 * What all runners share.
 *
 *   version   one private copy of a plugin, with one isolation and one set of settings
 *   host      that copy, loaded: in a process (process.c) or in the daemon
 *   channel   one pool thread's link to one host
 *
 * Pool threads make hosts and channels as they need them, but only the loop starts, ends and frees hosts and
 * versions. A pool thread may use a host while it counts in `calls`; at other times it must hold the lock and
 * find the channel still attached. A version lives as long as its hosts.
 *
 * One lock guards all that pool threads share with the loop. A call takes it twice, briefly.
 */
#pragma once

#include <cjson/cJSON.h>

#include "base/loop.h"
#include "runner/core/runner.h"

#define LOGGER "taskd.plugin"

#define LOAD_TIMEOUT_SECONDS 10
#define STOP_TIMEOUT_SECONDS 3

extern pthread_mutex_t plugin_lock;

struct version {
    const struct runner *runner;
    const char *name;
    char *path;
    struct plugin_file file;
    char *hash; /* as shown: the file's, unless that does not tell this code from other code */
    char label[sizeof((struct plugin_call *)0)->plugin];
    const struct settings *all_settings; /* a reference, for the next */
    const struct plugin_settings *configured;
    enum isolation isolation; /* ISOLATION_UNSET only until its first host has said what the plugin wants */
    GBytes *settings;

    char **environment;                /* of its hosts */
    char **handlers;                   /* NULL until a host has loaded it */
    cJSON *declared;                   /* by a program: each handler's keys */
    char *last_logged;                 /* by a program, in the daemon's log */
    bool on_trial;                     /* until its first load has succeeded or failed */
    GError *trial_error;               /* ERROR_SYSTEM is worth another try */
    void (*changed)(struct version *); /* its trial is over, or a later host did not start */
    void *owner;

    /* Under the lock. */
    int64_t max_memory_bytes;
    int64_t start_timeout_ms;
    bool forks_workers;  /* so one host serves all threads even under `worker` */
    struct host *shared; /* the one that serves all threads */
    struct host *spare;  /* for one thread, and ready, but not yet taken */
    GQueue hosts;
    GQueue unstarted; /* hosts that wait for their turn to start */
    unsigned starting;
    bool retired;
    uint64_t restarts;
    char *start_error; /* why the last host did not start */
    int64_t back_off_us;
    int64_t next_start_us;
};

enum host_kind { HOST_FOR_ALL, HOST_FOR_ONE_THREAD, HOST_IN_DAEMON };
enum host_state { HOST_NEW, HOST_STARTING, HOST_READY, HOST_ENDED };

/* A host's supervisor and the sockets to it. -1 and 0 while there is none. */
struct host_process {
    pid_t pid;
    int supervisor;
    int control;
};

/* What a runner whose hosts are processes gives to host_process_start. */
struct launcher {
    /* On a helper thread: makes the sockets, and calls host_process_spawn. Returns 0 or an errno. */
    int (*spawn)(struct host *, struct host_process *);
    /* On the loop: takes all that waits on the control socket. False once the host has closed that. */
    bool (*read_control)(struct host *);
    bool reads_in_parts; /* `read_control` takes only some, and must be called while there is more */
};

struct host {
    const struct runner *runner;
    struct version *version;
    enum host_kind kind;
    struct timer deadline;
    struct timer drain_deadline;
    int64_t made_us;
    const struct launcher *launcher;
    pid_t plugin_pid; /* of a shared library's host, once it is ready */
    sd_event_source *supervisor_source;
    sd_event_source *control_source;

    /* Under the lock. */
    struct host_process process;
    GList in_version;
    GList in_all;
    GList in_start_queue;
    GQueue *start_queue; /* the one that it waits in, or NULL */
    bool counts_as_starting;
    bool counts_as_process;
    pthread_cond_t changed; /* its state has changed, or a call that waits for it is asked to stop */
    struct message update;
    bool update_posted;
    _Atomic enum host_state state;
    GQueue channels;
    unsigned calls;
    bool has_thread; /* in the daemon: the thread that loads and unloads the plugin still uses the host */
    char **handlers; /* from that thread, once it has loaded the plugin */
    bool was_ready;
    bool retired;      /* takes no more calls */
    bool quitting;     /* has been asked to end */
    bool quit_cleanly; /* and nothing was wrong with it then */
    bool draining;     /* a call in it is to be killed, once the others have left */
    bool killed;
    bool has_survivors;       /* its supervisor waits for a process that cannot be killed */
    bool blames_none;         /* no task caused its end just by being the only one in it */
    unsigned calls_cut_short; /* handlers that were running when it ended */
    char *cause;              /* of its end, or of its failure to start */
    bool cause_may_pass;
    GBytes *last_output; /* printed too late for the host to pass it on; or NULL */
};

/* What a process had used before the present call. */
struct usage_baseline {
    pid_t pid;
    clockid_t clock;
    int64_t began_us;
    int64_t read_at_us;
    int64_t cpu_us;
    int64_t reaped_cpu_ms;
    int64_t page_faults; /* with the next, when the peak was last taken */
    int64_t resident_bytes;
};

struct memory_watch {
    uint64_t serial;
    int64_t peak_bytes;
    bool was_above; /* at the last look */
    bool exceeded;
};

struct channel {
    struct channel *next_of_thread;
    struct worker made_for;
    struct usage_baseline baseline;
    _Atomic int open_error; /* an errno; the channel is then dropped before the next call */

    /* Under the lock. */
    struct host *host; /* NULL once that is gone */
    GList in_host;
    struct plugin_call *call;
    struct memory_watch memory;
    char *reason_at_stop;     /* its handler's, when it was asked to stop */
    bool stalled;             /* the host has not even read the call, so killing it costs the task nothing */
    int64_t overdue_since_us; /* when that call was to be killed, or 0 */
};

/* call.c */
enum call_result call_fail_unstarted(struct plugin_call *call);
enum call_result call_fail_to_open(struct channel *channel);
/* Nothing in a host changes once it has ended, so the caller may then read it without the lock. */
void host_await_end(struct host *host);

/* offers.c: which version serves each handler. Changes are for the loop. */
void offers_configure(const struct settings *settings);
/* Either may be NULL. */
void offers_replace(const struct version *old, struct version *fresh);
const struct version *offers_owner(const char *handler);
struct version *offers_find_locked(const struct plugin_call *call, struct destination *destination);

/* version.c */
/* Hosts get it as TASKD_URL, unless it is NULL. Borrowed. */
extern const char *daemon_url;
/* Takes `draft`, of which the caller has set the runner, name, path, file, `configured`, `changed` and owner.
 */
struct version *version_try(const struct version *draft, const struct settings *settings);
/* Takes over the keys that can change without a new version. */
void version_set_limits(struct version *version, const struct plugin_settings *settings);
/* Its hosts end after their last calls, and then it frees itself. Takes NULL. */
void version_retire(struct version *version);
/* For a version that must wait: ends its processes, which start again when a call needs them. */
void version_rest(struct version *version);
/* Whether they agree in all that makes a version. */
bool plugin_settings_match(const struct plugin_settings *own, const struct plugin_settings *settings,
                           bool is_program);
bool version_is_current(const struct version *version, const struct plugin_settings *settings);
/* If the configuration leaves the isolation open, the first host to load decides. */
void version_settle_isolation(struct host *host, bool shared);
void version_host_ready(struct host *host);
void version_host_ended_locked(struct host *host);
void version_host_gone(struct version *version);
/* Of struct setting, as `struct pairs`. */
GBytes *settings_as_pairs(const GArray *settings);

/* host.c */
struct host *host_new_locked(struct version *version, enum host_kind kind);
/* Has the loop look at the host soon. */
void host_update_later_locked(struct host *host);
void host_retire_locked(struct host *host);
/* Retires a host that a call has left unfit for more. */
void host_replace(struct host *host);
/* `cause` stands unless one is known already. */
void host_kill_locked(struct host *host, const char *cause);
/* These three are for the loop.  */
void host_loaded(struct host *host, char **handlers);
void host_start_failed(struct host *host, const char *verb, const char *object, int error_number);
void host_ended(struct host *host, const char *cause);
void hosts_stop(void);
/* Ends up to `count` hosts that belong to one thread and run nothing, to make room for others. */
void hosts_retire_idle_locked(unsigned count);

/* start_queue.c */
/* Whether a new host may start. If not, it is updated when it should ask again. */
bool start_queue_admit_locked(struct host *host);
/* The host has become ready, or has ended. */
void start_queue_update_locked(struct host *host);
/* Whether a host waits for the descriptors of another. */
bool start_queue_needs_room_locked(void);

/* own_files.c */
/* The path of taskd-host, once it has been found. */
extern char *host_program;
bool host_program_find(GError **error);
/* From now on, hosts and SDKs run from copies in the state folder. */
void own_files_keep(const char *state_dir);
char *own_sdk_path(const char *name);
/* The path of something that is installed beside taskd-host. */
char *shipped_path(const char *name);

/* process.c */

void host_process_start(struct host *host, const struct launcher *launcher);
/* Runs taskd-host, which gets the two `fds` after its supervisor's socket. Returns 0 or an errno. */
int host_process_spawn(struct host *host, const char *const *arguments, const int fds[2],
                       struct host_process *process);
void host_process_kill_locked(const struct host *host);
/* Waits for the end without the loop. False if the time ran out. */
bool host_process_await(struct host *host, int64_t deadline_us);
void host_process_release_locked(struct host *host);
/* Such as "its host exited with status 1", from a wait status. */
char *describe_end(const char *what, int status);
void close_if_open(int fd);

/* usage.c: on the pool thread, around a call that has the process `pid` to itself. */
void usage_begin(struct channel *channel, pid_t pid);
void usage_end(struct channel *channel);
int64_t process_cpu_us(pid_t pid);
/* The size that follows `label` in /proc/PID/FILE, in bytes; or 0. */
int64_t process_read_size(pid_t pid, const char *file, const char *label);

/* memory_limit.c, for a call whose type has max-memory. */
/* Returns CALL_SUCCEEDED if the call may run. */
enum call_result memory_limit_check(struct plugin_call *call, const struct version *version, bool *applies);
void memory_watch_begin_locked(struct channel *channel);
/* Returns `result`, unless the call was killed for its memory. */
enum call_result memory_watch_end_locked(struct channel *channel, enum call_result result);

/* channel.c */
struct channel *channel_new_locked(struct host *host, const struct worker *worker);
/* This thread's channel to the version, or NULL. Drops those of no more use on its way. */
struct channel *channel_find_locked(const struct version *version, const struct worker *worker);
void channel_detach_locked(struct channel *channel);
/*
 * Whether its handler has given a new reason since it was asked to stop. It then waits for something that a
 * kill would not end, such as a command under sudo, so killing its neighbours would gain nothing.
 */
bool channel_explains_delay_locked(struct channel *channel);
