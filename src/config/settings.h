/*
 * The configuration in force: typed, checked and immutable, so any thread may read it while it holds a
 * reference. Names of executors, types, handlers, plugins and tokens are interned (g_intern_string): they
 * outlive every reload and compare by pointer. Text that is not set is NULL.
 */
#pragma once

#include "base/base.h"
#include "cron/cron.h"
#include "executor/options.h"

#define DEFAULT_EXECUTOR "applicationTaskExecutor"
#define SCHEDULER_EXECUTOR "taskScheduler"

/* One of `settings.*`, named as written below that prefix: "url", "command[0]", "env.PATH". */
struct setting {
    char *name;
    char *value;
};

enum preset { PRESET_NONE, PRESET_FIXED, PRESET_CACHED, PRESET_SINGLE, PRESET_CPU, PRESET_IO };

struct executor_settings {
    const char *name;
    enum preset preset; /* already applied to `options` */
    struct executor_options options;
    const char *on_rejected;
    bool durable;
    int64_t target_wait_ms; /* 0: no self-tuning */
    bool await_termination;
    int64_t await_termination_period_ms;
};

struct retry_settings {
    int max_attempts;
    int64_t delay_ms;
    double multiplier;
    int64_t max_delay_ms;
};

struct rate_limit {
    int count; /* 0: no limit */
    int64_t window_ms;
};

enum on_interrupt { INTERRUPT_REPEAT, INTERRUPT_FAIL };
enum key_on_failure { KEY_RELEASE, KEY_HOLD };
enum missed_runs { MISSED_ONCE, MISSED_SKIP };

/* At most one of `expression`, `fixed_rate_ms` and `fixed_delay_ms` is set. */
struct schedule_settings {
    char *expression;
    char *zone;
    int64_t fixed_rate_ms;
    int64_t fixed_delay_ms;
    int64_t initial_delay_ms;
    char *payload;
    enum missed_runs missed;
};

struct type_settings {
    const char *name;     /* NULL for a type that the configuration does not mention */
    const char *handler;  /* NULL with `name`: the handler has the type's name */
    const char *executor; /* never NULL */
    GArray *settings;     /* struct setting, in the order written; never NULL */
    int64_t timeout_ms;   /* 0: none */
    int64_t kill_after_ms;
    int64_t max_memory_bytes; /* 0: no limit */
    bool inherits_max_memory; /* from task-defaults, so it does not apply in a shared host */
    bool has_own_period;      /* otherwise a stop goes by the executor's */
    int64_t await_termination_period_ms;
    struct retry_settings retry;
    enum on_interrupt on_interrupt;
    int concurrency; /* 0: no limit */
    struct rate_limit rate_limit;
    int group_concurrency; /* 0: no limit */
    struct rate_limit group_rate_limit;
    enum key_on_failure key_on_failure;
    const char *then;
    const char *on_failure; /* read it with type_on_failure */
    GHashTable *exempt;     /* in `default_type`: the names that `on_failure` does not apply to */
    int64_t keep_succeeded_ms;
    int64_t keep_failed_ms;
    struct schedule_settings schedule;
};

/* `name` is the type's, which `default_type` does not know. */
static inline const char *type_on_failure(const struct type_settings *type, const char *name)
{
    return type->exempt && g_hash_table_contains(type->exempt, name) ? NULL : type->on_failure;
}

static inline bool type_is_scheduled(const struct type_settings *type)
{
    return type->schedule.expression || type->schedule.fixed_rate_ms || type->schedule.fixed_delay_ms;
}

/* ISOLATION_UNSET, spelt "auto", leaves the choice to the plugin. */
enum isolation { ISOLATION_PLUGIN, ISOLATION_WORKER, ISOLATION_NONE, ISOLATION_UNSET };

struct plugin_settings {
    const char *name;
    enum isolation isolation;
    int64_t max_memory_bytes; /* 0: no limit */
    GArray *settings;         /* struct setting; never NULL */
    GArray *env;              /* struct setting; never NULL */
    char **command;           /* NULL unless it is a program that the configuration names */
    char *directory;
    char **watch;             /* or NULL */
    int64_t start_timeout_ms; /* 0: that of its kind */
};

struct store_settings {
    char *url;
    int64_t lease_ms;
    int64_t keep_succeeded_ms;
    int64_t keep_failed_ms;
    int keep_at_most;
    int64_t max_size_bytes;
    GHashTable *keep_by_type; /* struct keep, for the types that differ; or NULL. It outlives every reload */
};

struct keep {
    int64_t succeeded_ms;
    int64_t failed_ms;
};

/* `type` is interned. */
static inline int64_t store_keep_ms(const struct store_settings *store, const char *type, bool succeeded)
{
    const struct keep *own = store->keep_by_type ? g_hash_table_lookup(store->keep_by_type, type) : NULL;
    if (own)
        return succeeded ? own->succeeded_ms : own->failed_ms;
    return succeeded ? store->keep_succeeded_ms : store->keep_failed_ms;
}

struct limit_settings {
    int pending;
    int64_t payload_bytes;
    int64_t result_bytes;
    int64_t log_bytes;
    int batch_size;
    int schedules;
    int threads;
    int64_t memory_bytes;
    int64_t search_time_ms;
};

enum token_role { ROLE_READ, ROLE_SUBMIT, ROLE_APP, ROLE_ADMIN };

struct token_settings {
    const char *name;
    char *secret; /* read from `secret-file` if that is set */
    char *secret_file;
    enum token_role role;
    char **types; /* NULL: every type */
};

struct server_settings {
    int port; /* 0: any free port */
    char *address;
    bool ssl_enabled; /* if not, the next two are NULL */
    char *certificate_file;
    char *private_key_file;
};

enum disclosure { SHOW_NEVER, SHOW_WHEN_AUTHORIZED, SHOW_ALWAYS };
enum endpoint_access { ENDPOINT_NONE, ENDPOINT_READ_ONLY, ENDPOINT_UNRESTRICTED };

struct endpoint_settings {
    const char *name;
    enum endpoint_access access;
};

struct management_settings {
    char *base_path; /* "" or "/x", with no slash at the end */
    char **include;
    char **exclude;
    GPtrArray *endpoints; /* struct endpoint_settings; see settings_endpoint_access */
    enum endpoint_access default_access;
    enum endpoint_access max_access;
    enum disclosure health_details;     /* when-authorized unless set */
    enum disclosure health_components;  /* as `health_details` unless set */
    enum disclosure env_values;         /* never unless set */
    enum disclosure configprops_values; /* never unless set */
    GArray *metric_tags;                /* struct setting */
    char *admin_url;
    bool admin_enabled;
    int64_t admin_period_ms;
    char *admin_username;
    char *admin_password;
    char *admin_instance_name;
    char *admin_instance_url; /* instance.service-base-url or instance.service-url */
    GArray *admin_metadata;   /* struct setting: instance.metadata.*, such as "user.password" */
};

struct settings {
    GPtrArray *executors;              /* struct executor_settings; the default one is first */
    GPtrArray *types;                  /* struct type_settings */
    GPtrArray *plugins;                /* struct plugin_settings */
    GPtrArray *tokens;                 /* struct token_settings */
    struct type_settings default_type; /* taskd.task-defaults */
    struct plugin_settings default_plugin;

    int cores; /* those that affinity and the cgroup quota allow */
    char **plugin_dirs;
    char *state_dir;
    struct store_settings store;
    struct limit_settings limits;
    bool trust_local;
    struct server_settings server;
    struct management_settings management;

    char *application_name;
    char *log_format;   /* logging.structured.format.console */
    GArray *log_levels; /* struct setting: logger and level */
    GArray *info;       /* struct setting: the keys below `info.` */
};

/* As the configuration spells them, by enum. */
extern const char *const isolation_words[];

const struct settings *settings_ref(const struct settings *settings);
void settings_unref(const struct settings *settings);

/* NULL if there is none of that name. */
const struct executor_settings *settings_executor(const struct settings *settings, const char *name);
/* These two give the defaults for a name that the configuration does not mention. */
const struct type_settings *settings_type(const struct settings *settings, const char *name);
const struct plugin_settings *settings_plugin(const struct settings *settings, const char *name);
/* Whether the token `name` exists, has the role `least` or a higher one, and may submit that type. */
bool settings_may_submit(const struct settings *settings, const char *name, enum token_role least,
                         const char *type);
/* What `management.endpoint.<id>.access` and its defaults allow. Exposure is a separate matter. */
enum endpoint_access settings_endpoint_access(const struct settings *settings, const char *id);
