#include "config/schema.h"

#include <string.h>

#define KB INT64_C(1024)
#define MB (1024 * KB)
#define GB (1024 * MB)

#define FIELD(name, type, member, value, text, ...)                                                        \
    {                                                                                                      \
        .key = (name), .kind = KIND_##type, .offset = offsetof(struct OWNER, member), .fallback = (value), \
        .help = (text), __VA_ARGS__                                                                        \
    }

#define DISCLOSURE WORDS("never", "when-authorized", "always")
#define ACCESS WORDS("none|false", "read-only", "unrestricted|true")

const char *const isolation_words[] = {"plugin", "worker", "none", "auto", NULL};

/* clang-format off */
#define OWNER executor_settings
static const struct key_spec executor_fields[] = {
    FIELD("preset", WORD, preset, NULL, "Other defaults for the next five keys; see Presets.",
          .words = WORDS("none", "fixed", "cached", "single", "cpu", "io")),
    FIELD("core-size", INTEGER, options.core_size, "8", "Threads that start before anything is queued."),
    FIELD("max-size", INTEGER, options.max_size, "unbounded", "The most threads.", .min = 1),
    FIELD("queue-capacity", INTEGER, options.queue_capacity, "unbounded",
          "The most queued tasks. 0 or less hands each task straight to a thread.", .min = INT32_MIN),
    FIELD("keep-alive", DURATION, options.keep_alive_ms, "60s", "How long a spare thread stays idle."),
    FIELD("allow-core-thread-timeout", BOOLEAN, options.core_timeout, "true", "Core threads also end when idle."),
    FIELD("thread-name-prefix", VERBATIM, options.thread_name_prefix, NULL, "Also the name that `top -H` shows.",
          .computed = "`task-`; `<name>-` for the others"),
    FIELD("growth", WORD, options.growth, "queue-first",
          "Whether to grow past `core-size` once the queue is full, or as soon as no thread is idle.",
          .words = WORDS("queue-first", "threads-first")),
    FIELD("rejection-policy", WORD, options.policy, "abort", "What happens to a submission that finds no room.",
          .words = WORDS("abort", "caller-runs", "discard", "discard-oldest", "defer")),
    FIELD("on-rejected", NAME, on_rejected, NULL,
          "A type, on another executor, that gets each refused or discarded task's payload."),
    FIELD("prestart", BOOLEAN, options.prestart, "false", "Start the core threads at once."),
    FIELD("nice", INTEGER, options.nice, "0", "The threads' nice value.", .min = -20, .max = 19),
    FIELD("stack-size", SIZE, options.stack_bytes, NULL, "Each thread's stack.", .min = 64 * KB, .max = GB,
          .computed = "the system's"),
    FIELD("durable", BOOLEAN, durable, "true", "`false` keeps this executor's tasks in memory only."),
    FIELD("target-wait", DURATION, target_wait_ms, NULL,
          "Add threads, up to `max-size`, while tasks wait longer than this and the machine has idle CPU."),
    FIELD("await-termination", BOOLEAN, await_termination, "false", "Run the queued tasks too before stopping."),
    FIELD("await-termination-period", DURATION, await_termination_period_ms, "30s",
          "How long tasks get to finish when taskd stops."),
    {0},
};
#undef OWNER

#define OWNER type_settings
static const struct key_spec type_fields[] = {
    FIELD("handler", NAME, handler, NULL, "The handler that runs it.", .computed = "the type's name",
          .own_only = true),
    FIELD("settings", MAP, settings, NULL, "Values that the handler reads with `taskd_setting`.", .secret = true,
          .own_only = true),
    FIELD("executor", NAME, executor, NULL, "Where it runs.",
          .computed = "`" DEFAULT_EXECUTOR "`; `" SCHEDULER_EXECUTOR "` if scheduled"),
    FIELD("timeout", DURATION, timeout_ms, NULL, "The limit for one attempt."),
    FIELD("kill-after", DURATION, kill_after_ms, "5s", "The grace between asking it to stop and killing its host."),
    FIELD("retry.max-attempts", INTEGER, retry.max_attempts, "1", "Attempts in all, the first included.", .min = 1),
    FIELD("retry.delay", DURATION, retry.delay_ms, "1s", "The wait before the second attempt, with jitter."),
    FIELD("retry.multiplier", NUMBER, retry.multiplier, "2", "How much each further wait grows.", .min = 1,
          .max = 1000),
    FIELD("retry.max-delay", DURATION, retry.max_delay_ms, "1h",
          "The longest wait. Unless set, it is at least `retry.delay`."),
    FIELD("on-interrupt", WORD, on_interrupt, "repeat",
          "Whether an interrupted attempt is repeated for free, or counts as a failed one.",
          .words = WORDS("repeat", "fail")),
    FIELD("await-termination-period", DURATION, await_termination_period_ms, NULL,
          "How long a stop waits for its running tasks, while other work goes on.", .computed = "the executor's",
          .own_only = true),
    FIELD("max-memory", SIZE, max_memory_bytes, NULL, "An attempt whose processes hold more is killed, and fails."),
    FIELD("concurrency", INTEGER, concurrency, NULL, "At most this many at once.", .min = 1),
    FIELD("rate-limit", RATE, rate_limit, NULL, "At most this many starts in any window: `10/s`, `100/m`, `5/10s`."),
    FIELD("per-group.concurrency", INTEGER, group_concurrency, NULL, "At most this many at once in each group.",
          .min = 1),
    FIELD("per-group.rate-limit", RATE, group_rate_limit, NULL, "At most this many starts in any window, in each group."),
    FIELD("key-on-failure", WORD, key_on_failure, "release",
          "Whether a key goes on, or stays closed, behind a task that has failed for good.",
          .words = WORDS("release", "hold")),
    FIELD("keep-succeeded", DURATION, keep_succeeded_ms, NULL, "How long its successes are kept.",
          .computed = "the store's"),
    FIELD("keep-failed", DURATION, keep_failed_ms, NULL, "How long its other finished tasks are kept.",
          .computed = "the store's"),
    FIELD("then", NAME, then, NULL, "A type to submit with this task's result.", .own_only = true),
    FIELD("on-failure", NAME, on_failure, NULL, "A type to submit with its record once it has failed for good."),
    FIELD("cron", TEXT, schedule.expression, NULL, "A schedule in five or six fields; `-` turns it off.", .own_only = true),
    FIELD("zone", TEXT, schedule.zone, NULL, "The time zone of `cron`, such as `Europe/Berlin`.",
          .computed = "the machine's", .own_only = true),
    FIELD("fixed-rate", DURATION, schedule.fixed_rate_ms, NULL, "A schedule: the time from start to start.", .min = 1,
          .own_only = true),
    FIELD("fixed-delay", DURATION, schedule.fixed_delay_ms, NULL, "A schedule: the time from end to start.", .min = 1,
          .own_only = true),
    FIELD("initial-delay", DURATION, schedule.initial_delay_ms, NULL, "The wait before a schedule's first run.",
          .own_only = true),
    FIELD("payload", VERBATIM, schedule.payload, NULL, "The payload of scheduled runs.", .secret = true,
          .own_only = true),
    FIELD("missed", WORD, schedule.missed, "once", "What becomes of runs missed while taskd was down.",
          .words = WORDS("once", "skip"), .own_only = true),
    {0},
};
#undef OWNER

#define OWNER plugin_settings
static const struct key_spec plugin_fields[] = {
    FIELD("isolation", WORD, isolation, "auto",
          "One host for the plugin, one for each pool thread, inside the daemon, or what the plugin asks for "
          "and otherwise `worker`.", .words = isolation_words),
    FIELD("max-memory", SIZE, max_memory_bytes, NULL, "A host above it is replaced between tasks."),
    FIELD("settings", MAP, settings, NULL, "Values that the plugin reads when it starts.", .secret = true),
    FIELD("env", MAP, env, NULL, "Environment variables for the plugin's processes.", .secret = true,
          .variables = true),
    FIELD("command", LIST, command, NULL, "Makes the plugin a [program](plugins.md#programs): this, with its arguments.",
          .secret = true, .arguments = true),
    FIELD("directory", PATH, directory, NULL, "A program's working directory.", .computed = "the daemon's"),
    FIELD("watch", LIST, watch, NULL, "Files whose change replaces a program; relative to `directory`."),
    FIELD("start-timeout", DURATION, start_timeout_ms, NULL, "How long it may take to load.", .min = 1,
          .computed = "`1m` for a program, else `10s`"),
    {0},
};
#undef OWNER

#define OWNER token_settings
static const struct key_spec token_fields[] = {
    FIELD("secret", TEXT, secret, NULL, "What the caller sends.", .secret = true),
    FIELD("secret-file", PATH, secret_file, NULL, "A file that holds the secret, read at each reload."),
    FIELD("role", WORD, role, "read", "What the caller may do.", .words = WORDS("read", "submit", "app", "admin")),
    FIELD("types", LIST, types, NULL, "The types that a `submit` or `app` token may submit.", .computed = "all"),
    {0},
};
#undef OWNER

#define OWNER endpoint_settings
static const struct key_spec endpoint_fields[] = {
    FIELD("access", WORD, access, NULL, "What the endpoint allows.", .words = ACCESS,
          .computed = "`management.endpoints.access.default`; `none` for `shutdown`"),
    {0},
};
#undef OWNER

#define OWNER settings
static const struct key_spec daemon_fields[] = {
    FIELD("taskd.plugin-dirs", LIST, plugin_dirs, "plugins", "Where plugins are, besides the shipped ones."),
    FIELD("taskd.state-dir", PATH, state_dir, NULL, "The store and other state. One daemon for each folder.",
          .computed = "`$STATE_DIRECTORY`, else `data`", .needs_restart = true),
    FIELD("taskd.store.url", URL, store.url, NULL, "`postgresql://...` makes this daemon one node of a cluster.",
          .computed = "SQLite in the state folder", .needs_restart = true),
    FIELD("taskd.store.lease", DURATION, store.lease_ms, "30s", "In a cluster, how long a silent node keeps its tasks.",
          .min = 100),
    FIELD("taskd.store.keep-succeeded", DURATION, store.keep_succeeded_ms, "1d", "How long successes are kept."),
    FIELD("taskd.store.keep-failed", DURATION, store.keep_failed_ms, "14d", "How long other finished tasks are kept."),
    FIELD("taskd.store.keep-at-most", INTEGER, store.keep_at_most, "1000000", "How many finished tasks are kept."),
    FIELD("taskd.store.max-size", SIZE, store.max_size_bytes, "10GB",
          "Past it, finished records give way; then submissions get 429.", .min = 1),
    FIELD("taskd.limits.pending", INTEGER, limits.pending, "2000000", "Unfinished tasks.", .min = 1),
    FIELD("taskd.limits.payload-size", SIZE, limits.payload_bytes, "16MB",
          "One payload. A batch's body may be four times as large.", .min = 1, .max = 512 * MB),
    FIELD("taskd.limits.result-size", SIZE, limits.result_bytes, "16MB", "One result.", .min = 1, .max = 512 * MB),
    FIELD("taskd.limits.log-size", SIZE, limits.log_bytes, "64KB", "A longer log keeps its start and end.",
          .max = 512 * MB),
    FIELD("taskd.limits.batch-size", INTEGER, limits.batch_size, "100000", "Tasks in one batch.", .min = 1),
    FIELD("taskd.limits.schedules", INTEGER, limits.schedules, "200000", "Schedules made at run time."),
    FIELD("taskd.limits.threads", INTEGER, limits.threads, "2048",
          "Threads of all executors together. Each may always have one.", .min = 1),
    FIELD("taskd.limits.memory", SIZE, limits.memory_bytes, "256MB",
          "Request bodies in flight and memory-only tasks together.", .min = 1),
    FIELD("taskd.limits.search-time", DURATION, limits.search_time_ms, "2s",
          "A listing or count that must scan then answers with what it has.", .max = 8000),
    FIELD("taskd.security.trust-local", BOOLEAN, trust_local, NULL,
          "Root, the daemon's user and the group `taskd` need no token on this machine.",
          .computed = "`true` until there is a token"),

    FIELD("server.port", INTEGER, server.port, "8080", "0 picks a free port.", .max = 65535, .needs_restart = true),
    FIELD("server.address", TEXT, server.address, "127.0.0.1", "Where to listen.", .needs_restart = true),
    FIELD("server.ssl.enabled", BOOLEAN, server.ssl_enabled, NULL, "Serve HTTPS.",
          .computed = "`true` with a certificate", .needs_restart = true),
    FIELD("server.ssl.certificate", PATH, server.certificate_file, NULL, "A PEM file.", .needs_restart = true),
    FIELD("server.ssl.certificate-private-key", PATH, server.private_key_file, NULL, "A PEM file.",
          .needs_restart = true),

    FIELD("management.endpoints.web.base-path", VERBATIM, management.base_path, "/actuator",
          "Where the endpoints are."),
    FIELD("management.endpoints.web.exposure.include", LIST, management.include, "*", "The endpoints to serve."),
    FIELD("management.endpoints.web.exposure.exclude", LIST, management.exclude, "", "Those to leave out."),
    FIELD("management.endpoints.access.default", WORD, management.default_access, "unrestricted",
          "What an endpoint allows unless it has a key of its own.", .words = ACCESS),
    FIELD("management.endpoints.access.max-permitted", WORD, management.max_access, "unrestricted",
          "The most that any endpoint allows.", .words = ACCESS),
    FIELD("management.endpoint.health.show-details", WORD, management.health_details, "when-authorized",
          "Who sees health's details.", .words = DISCLOSURE),
    FIELD("management.endpoint.health.show-components", WORD, management.health_components, NULL,
          "Who sees health's components.", .words = DISCLOSURE, .computed = "as `show-details`"),
    FIELD("management.endpoint.env.show-values", WORD, management.env_values, "never",
          "Who sees values in `env`. Secrets stay masked.", .words = DISCLOSURE),
    FIELD("management.endpoint.configprops.show-values", WORD, management.configprops_values, "never",
          "Who sees values in `configprops`. Secrets stay masked.", .words = DISCLOSURE),
    FIELD("management.metrics.tags", MAP, management.metric_tags, NULL, "Tags for every meter."),

    FIELD("spring.application.name", TEXT, application_name, NULL, "The name in logs and in Spring Boot Admin."),
    FIELD("spring.boot.admin.client.url", URL, management.admin_url, NULL, "A Spring Boot Admin to register with."),
    FIELD("spring.boot.admin.client.enabled", BOOLEAN, management.admin_enabled, "true", "Whether to register."),
    FIELD("spring.boot.admin.client.period", DURATION, management.admin_period_ms, "10s", "How often.", .min = 1),
    FIELD("spring.boot.admin.client.username", TEXT, management.admin_username, NULL, "For logging in to it."),
    FIELD("spring.boot.admin.client.password", TEXT, management.admin_password, NULL, "For logging in to it.",
          .secret = true),
    FIELD("spring.boot.admin.client.instance.name", TEXT, management.admin_instance_name, NULL,
          "The name to register under."),
    FIELD("spring.boot.admin.client.instance.service-base-url", URL, management.admin_instance_url, NULL,
          "Where it can reach this daemon."),
    FIELD("spring.boot.admin.client.instance.metadata", MAP, management.admin_metadata, NULL,
          "Sent along. `user.name` and `user.password` are what it logs in with.", .secret = true),

    FIELD("logging.level", MAP, log_levels, NULL, "The level of `root` or of a named logger.",
          .words = WORDS("TRACE", "DEBUG", "INFO", "WARN", "ERROR|FATAL", "OFF|false"), .computed = "`INFO`"),
    FIELD("logging.structured.format.console", TEXT, log_format, NULL, "Log as JSON.", .words = WORDS("ecs", "logstash", "gelf")),
    FIELD("info", MAP, info, NULL, "Shown by the `info` endpoint."),
    {0},
};
#undef OWNER
/* clang-format on */

#define NAMED(fields, type, list) fields, sizeof(struct type), offsetof(struct settings, list)

const struct group groups[GROUP_COUNT] = {
    [GROUP_EXECUTORS] = {"taskd.executors.*", "executor",
                         NAMED(executor_fields, executor_settings, executors)},
    [GROUP_TYPE_DEFAULTS] = {"taskd.task-defaults", "defaults", type_fields, 0,
                             offsetof(struct settings, default_type)},
    [GROUP_TYPES] = {"taskd.tasks.*", "type", NAMED(type_fields, type_settings, types)},
    [GROUP_PLUGINS] = {"taskd.plugins.*", "plugin", NAMED(plugin_fields, plugin_settings, plugins)},
    [GROUP_TOKENS] = {"taskd.security.tokens.*", "token", NAMED(token_fields, token_settings, tokens)},
    [GROUP_ENDPOINTS] = {"management.endpoint.*", "endpoint",
                         NAMED(endpoint_fields, endpoint_settings, management.endpoints)},
    [GROUP_DAEMON] = {"", "daemon", daemon_fields, 0, 0},
};

/* clang-format off */
#define EXECUTION(key, field) {"spring.task.execution." key, GROUP_EXECUTORS, DEFAULT_EXECUTOR, field}
#define SCHEDULING(key, field) {"spring.task.scheduling." key, GROUP_EXECUTORS, SCHEDULER_EXECUTOR, field}
/* clang-format on */

const struct alias aliases[] = {
    EXECUTION("thread-name-prefix", "thread-name-prefix"),
    EXECUTION("shutdown.await-termination", "await-termination"),
    EXECUTION("shutdown.await-termination-period", "await-termination-period"),
    EXECUTION("pool", NULL),
    SCHEDULING("pool.size", "core-size"),
    SCHEDULING("thread-name-prefix", "thread-name-prefix"),
    SCHEDULING("shutdown.await-termination", "await-termination"),
    SCHEDULING("shutdown.await-termination-period", "await-termination-period"),
    {"management.endpoint.*.enabled", GROUP_ENDPOINTS, NULL, "access"},
    {"management.endpoints.enabled-by-default", GROUP_DAEMON, NULL, "management.endpoints.access.default"},
    {"spring.boot.admin.client.instance.service-url", GROUP_DAEMON, NULL,
     "spring.boot.admin.client.instance.service-base-url"},
    {0},
};

#define NO_KEY_STORES                                                                       \
    "taskd reads only PEM files, and serves plain HTTP without server.ssl.certificate and " \
    ".certificate-private-key"

const struct ignored_key ignored_keys[] = {
    {"spring.task.execution.simple", NULL},
    {"spring.task.execution.mode", NULL},
    {"spring.task.execution.propagate-context", NULL},
    {"spring.task.execution.pool.shutdown.accept-tasks-after-context-close", NULL},
    {"spring.task.scheduling.simple", NULL},
    {"server.ssl.key-store", NO_KEY_STORES},
    {"server.ssl.bundle", NO_KEY_STORES},
    {"server.ssl.client-auth", "taskd does not ask for client certificates; use taskd.security.tokens"},
    {"management.server.port", "taskd has one port for everything; set server.port"},
    {0},
};

const struct key_spec *group_field(const struct group *group, const char *key)
{
    const struct key_spec *field = group->fields;
    while (field->key && !g_str_equal(field->key, key))
        field++;
    INVARIANT(field->key);
    return field;
}

char *group_key(const struct group *group, const char *name, const char *key)
{
    if (!*name)
        return g_strconcat(group->prefix, *group->prefix ? "." : "", key, NULL);
    int stem = (int)(strlen(group->prefix) - strlen(".*"));
    return g_strdup_printf(strchr(name, '.') ? "%.*s[%s].%s" : "%.*s.%s.%s", stem, group->prefix, name, key);
}
