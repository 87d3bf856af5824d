/*
 * How the plugin layer fits together.
 *
 *   plugin.c    a name in the watched folders; it has a version that serves, and perhaps a candidate
 *   version.c   one private copy with one isolation and one set of settings
 *   host.c      that copy, loaded: in a process (host_process.c) or in the daemon (host_local.c)
 *   start_queue.c  when a new host may start
 *   twin.c      one pool thread's slot in one host
 *
 * Pool threads make hosts and twins as they need them, but only the loop starts, ends and frees hosts and
 * versions. A pool thread may use a host while it counts in `calls`; at other times it must hold the lock and
 * find the twin still attached. A version lives as long as its hosts.
 *
 * One lock guards all that pool threads share with the loop. A call takes it twice, briefly.
 */
#pragma once

#include "base/loop.h"
#include "plugin/dialogue.h"
#include "plugin/file.h"

#define LOGGER "taskd.plugin"

#define LOAD_PATIENCE_SECONDS 10
#define STOP_PATIENCE_SECONDS 3
/* How long the other tasks of a shared host may hold off its kill. */
#define DRAIN_TIMEOUT_SECONDS 60

extern pthread_mutex_t plugin_lock;

struct version {
    const char *name;
    char *path;
    struct plugin_file file;
    char label[sizeof((struct plugin_call *)0)->plugin];
    enum isolation configured_isolation;
    enum isolation isolation; /* ISOLATION_UNSET only until its first host has said what the plugin wants */
    GBytes *settings;
    GBytes *configured_env;
    char **environment;  /* of its hosts */
    char **handlers;     /* NULL until a host has loaded it */
    bool on_trial;       /* until `judged` is called */
    GError *trial_error; /* ERROR_SYSTEM is worth another try */
    void (*judged)(struct version *);
    void *owner;

    /* Under the lock. */
    int64_t max_memory_bytes;
    struct host *shared; /* unless isolation is `worker` */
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

struct host {
    struct version *version;
    enum host_kind kind;
    struct timer deadline;
    struct timer drain_deadline;

    /* Under the lock. */
    GList in_version;
    GList in_all;
    GList in_start_queue;
    GQueue *start_queue; /* the one that it waits in, or NULL */
    bool counts_as_starting;
    bool counts_as_process;
    pthread_cond_t changed; /* it is ready or has ended, or a call that waits for it is asked to stop */
    struct message nudge;
    bool nudged;
    _Atomic enum host_state state;
    GQueue twins;
    unsigned calls;
    bool retired;   /* takes no more calls */
    bool quitting;  /* has been asked to end */
    bool dismissed; /* and nothing was wrong with it then */
    bool draining;  /* a call in it is to be killed, once the others have left */
    bool killed;
    bool lingers;        /* its warden waits for a process that cannot be killed */
    bool excuses_all;    /* it was killed on purpose: no task is to blame just for being in it */
    bool served;         /* it has been ready */
    unsigned casualties; /* handlers that were running when it ended */
    char *cause;         /* of its end, or of its failure to start */
    bool cause_may_pass;
    GBytes *last_output; /* printed too late for the host to pass it on; or NULL */

    struct {
        pid_t pid;
        int lifeline;
        int control;
        sd_event_source *lifeline_source;
        sd_event_source *control_source;
    } process;

    /* A helper thread's, until the errand is done. */
    struct {
        struct errand errand;
        pid_t pid;
        int lifeline;
        int control;
        int failure;
    } spawn;

    struct {
        struct module module;
        /* Under the lock. */
        char *handlers; /* once it has loaded */
        bool has_thread;
        pthread_cond_t wanted; /* to quit */
    } local;
};

struct twin {
    struct dialogue dialogue;
    struct twin *next_of_thread;
    uint64_t serial;
    struct worker made_for;

    /* Under the lock. */
    struct host *host; /* NULL once that is gone */
    GList in_host;
    struct plugin_call *call;
    char *reason_at_stop;     /* its handler's, when it was asked to stop */
    int64_t overdue_since_us; /* when that call was to be killed, or 0 */
    _Atomic int refusal;      /* the errno with which the host failed to start its thread */
};

/* offers.c: which version serves each handler. Changes are for the loop. */
void offers_configure(const struct settings *settings);
/* Either may be NULL. */
void offers_replace(const struct version *old, struct version *fresh);
const struct version *offers_owner(const char *handler);
struct version *offers_find_locked(const struct plugin_call *call, struct destination *destination);

/* version.c */
/* Takes the file. Calls `judged` later, unless it is retired first. */
struct version *version_try(const struct plugin_settings *settings, const char *name, const char *path,
                            struct plugin_file *file, void (*judged)(struct version *), void *owner);
/* Its hosts end after their last calls, and then it frees itself. Takes NULL. */
void version_retire(struct version *version);
/* For a version that must wait: ends its processes, which start again when a call needs them. */
void version_rest(struct version *version);
bool version_is_current(const struct version *version, const struct plugin_settings *settings);
/* If the configuration leaves the isolation open, the first host to load decides. */
void version_settle_isolation(struct host *host, bool shared);
/* A host's news. The first returns false if the handlers are not those that the version has. */
bool version_accepts_handlers(struct version *version, char **handlers);
void version_host_ready(struct host *host);
void version_host_ended_locked(struct host *host);
void version_host_gone(struct version *version);

/* host.c */
struct host *host_new_locked(struct version *version, enum host_kind kind);
/* Has the loop look at the host soon. */
void host_nudge_locked(struct host *host);
void host_retire_locked(struct host *host);
/* `cause` stands unless one is known already. */
void host_kill_locked(struct host *host, const char *cause);
/* For the loop. `list` is the text of REPORT_READY. */
void host_start_failed(struct host *host, const char *cause);
void host_loaded(struct host *host, const char *list);
void host_ended(struct host *host, const char *cause);
void hosts_stop(void);
/* Ends up to `count` hosts that belong to one thread and run nothing, to make room for others. */
void hosts_retire_idle_locked(unsigned count);

/* start_queue.c: when a new host may start. */
/* If not, the host is nudged when it should ask again. */
bool start_queue_admit_locked(struct host *host);
/* The host has become ready, or has ended. */
void start_queue_update_locked(struct host *host);
/* Whether a host waits for the descriptors of another. */
bool start_queue_needs_room_locked(void);

/* host_process.c */
bool host_program_find(GError **error);
const char *shipped_plugins_folder(void);
/* Ends in host_loaded, host_ended or host_start_failed. */
void host_process_start(struct host *host);
/* Never blocks. Returns 0 or an errno. */
int host_process_order_locked(const struct host *host, const struct order *order, int fd);
void host_process_quit_locked(const struct host *host);
void host_process_kill_locked(const struct host *host);
/* Waits for the end without the loop. False if the time ran out. */
bool host_process_await(struct host *host, int64_t deadline_us);
void host_process_release(struct host *host);

/* host_local.c */
bool host_local_start(struct host *host, GError **error);

/* twin.c */
/* This thread's twin for the version, or NULL. Drops those of no more use on its way. */
struct twin *twin_find_locked(const struct version *version, const struct worker *worker);
/* For a call that counts in a host that has been ready. Returns 0 or an errno, and may set `added` either
 * way. */
int twin_add(struct host *host, struct plugin_call *call, const struct worker *worker, struct twin **added);
void twin_detach_locked(struct twin *twin);
/*
 * Whether its handler has given a new reason since it was asked to stop. It then waits for something that a
 * kill would not end, such as a command under sudo, so killing its neighbours would gain nothing.
 */
bool twin_explains_delay_locked(struct twin *twin);
