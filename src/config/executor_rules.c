/* Presets, the scheduler's size, and what an executor's settings must satisfy together. */
#include "config/draft.h"

#include "base/suggest.h"

static void set_by_preset(struct binding *section, const char *key, int *member, int value)
{
    if (is_set(section, key))
        return;
    *member = value;
    binding_child(section, key)->origin = "preset";
}

/* One size follows the other where a user sets only one, so that a preset never makes a pair invalid. */
static void apply_preset(struct binding *section, int cores)
{
    struct executor_settings *executor = section->target;
    struct executor_options *options = &executor->options;
    if (executor->preset == PRESET_CACHED) {
        set_by_preset(section, "core-size", &options->core_size, 0);
        set_by_preset(section, "queue-capacity", &options->queue_capacity, 0);
        return;
    }
    const int sizes[] = {
        [PRESET_FIXED] = is_set(section, "max-size") ? options->max_size : options->core_size,
        [PRESET_SINGLE] = 1,
        [PRESET_CPU] = cores + 1,
        [PRESET_IO] = cores * 2,
    };
    set_by_preset(section, "core-size", &options->core_size, MIN(sizes[executor->preset], options->max_size));
    set_by_preset(section, "max-size", &options->max_size,
                  MAX(MAX(sizes[executor->preset], options->core_size), 1));
    if (!is_set(section, "allow-core-thread-timeout")) {
        options->core_timeout = false;
        binding_child(section, "allow-core-thread-timeout")->origin = "preset";
    }
}

static int count_schedules(const struct draft *draft)
{
    int count = 0;
    for (unsigned i = 0; i < draft->settings->types->len; i++)
        count += type_is_scheduled(draft->settings->types->pdata[i]);
    return count;
}

/* A thread for each schedule, out of a quarter at most of those that the other executors' cores leave. */
static int scheduler_size(const struct draft *draft, int schedules)
{
    const struct settings *settings = draft->settings;
    int64_t left = settings->limits.threads;
    for (unsigned i = 0; i < settings->executors->len; i++) {
        const struct executor_settings *executor = settings->executors->pdata[i];
        if (!g_str_equal(executor->name, SCHEDULER_EXECUTOR))
            left -= executor->options.core_size;
    }
    return (int)MIN(schedules, MAX(left / 4, 1));
}

static void apply_defaults(const struct draft *draft, struct binding *section, int schedules)
{
    struct executor_settings *executor = section->target;
    struct executor_options *options = &executor->options;
    options->queue_capacity = MAX(options->queue_capacity, 0);
    if (executor->preset != PRESET_NONE)
        apply_preset(section, draft->settings->cores);
    else if (g_str_equal(section->name, SCHEDULER_EXECUTOR) && !is_set(section, "core-size"))
        options->core_size = MIN(scheduler_size(draft, schedules), options->max_size);

    if (!options->thread_name_prefix && g_str_equal(section->name, DEFAULT_EXECUTOR))
        options->thread_name_prefix = "task-";
    g_autofree char *prefix = g_strdup(options->thread_name_prefix);
    if (!prefix || !*g_strstrip(prefix))
        options->thread_name_prefix =
            settings_own(draft->settings, g_strconcat(section->name, "-", NULL), g_free);
}

static void check_sizes(const struct draft *draft, const struct binding *section)
{
    const struct executor_settings *executor = section->target;
    const struct executor_options *options = &executor->options;
    if (options->max_size < options->core_size)
        draft_refuse(draft, setter(section, "max-size", NULL),
                     "max-size %d is below core-size, which is %d%s; raise max-size or lower core-size",
                     options->max_size, options->core_size,
                     is_set(section, "core-size") ? "" : " by default");
    if (options->core_timeout && !options->keep_alive_ms)
        draft_refuse(
            draft, setter(section, "keep-alive", NULL),
            "0 would end core threads as soon as they are idle; raise it, or set allow-core-thread-timeout "
            "to false");

    int reached = MAX(options->core_size, 1);
    bool grows = options->queue_capacity < INT32_MAX || options->growth == GROWTH_THREADS_FIRST ||
                 executor->target_wait_ms || (executor->durable && draft->in_cluster);
    if (!grows && is_set(section, "max-size") && options->max_size > reached && options->max_size < INT32_MAX)
        draft_warn(
            draft, setter(section, "max-size", NULL),
            "executor %s will never reach max-size %d: it grows past %d only when its queue is full, and "
            "that is unbounded; set queue-capacity, or growth: threads-first",
            section->name, options->max_size, reached);
}

static void check_thread_limit(const struct draft *draft, const struct binding *section)
{
    const struct executor_options *options = &((struct executor_settings *)section->target)->options;
    bool bounded = is_set(section, "max-size") && options->max_size < INT32_MAX;
    const char *key = bounded ? "max-size" : "core-size";
    int size = bounded ? options->max_size : options->core_size;
    if (is_set(section, key) && size > draft->settings->limits.threads)
        draft_warn(draft, setter(section, key, NULL),
                   "executor %s will never have %d threads, since all together may have %d; raise "
                   "taskd.limits.threads",
                   section->name, size, draft->settings->limits.threads);
}

static void check_hand_off(const struct draft *draft, const struct binding *section)
{
    const struct executor_settings *executor = section->target;
    const struct executor_options *options = &executor->options;
    if (!executor->durable || !draft->in_cluster)
        return;
    if (!options->queue_capacity)
        draft_refuse(draft, setter(section, "queue-capacity", "preset", NULL),
                     "in a cluster a durable executor cannot have queue-capacity 0; raise it, or set durable "
                     "to false");
    if (options->policy == POLICY_CALLER_RUNS)
        draft_refuse(
            draft, setter(section, "rejection-policy", NULL),
            "in a cluster a durable executor cannot use caller-runs; choose another policy, or set durable "
            "to false");
}

static void check_on_rejected(const struct draft *draft, const struct binding *section)
{
    const struct executor_settings *executor = section->target;
    if (executor->on_rejected &&
        settings_type(draft->settings, executor->on_rejected)->executor == executor->name)
        draft_refuse(
            draft, setter(section, "on-rejected", NULL),
            "%s runs on this executor, which is full whenever it is needed; set taskd.tasks.%s.executor to "
            "another",
            executor->on_rejected, executor->on_rejected);
}

static void check_executor_of(const struct draft *draft, const struct binding *section)
{
    const char *wanted = ((struct type_settings *)section->target)->executor;
    const GPtrArray *executors = draft->settings->executors;
    if (!is_set(section, "executor") || settings_executor(draft->settings, wanted) ||
        draft->reading->config->errors->len > MESSAGES_MAX)
        return;
    struct suggestion suggestion = {.typed = wanted};
    for (unsigned i = 0; i < executors->len; i++)
        suggestion_offer(&suggestion, ((struct executor_settings *)executors->pdata[i])->name);
    const struct config_property *property = setter(section, "executor", NULL);
    if (g_str_equal(wanted, SCHEDULER_EXECUTOR))
        draft_refuse(draft, property, "%s exists only when a type has a schedule; name another executor",
                     wanted);
    else if (suggestion.best)
        draft_refuse(draft, property, "there is no executor \"%s\"; did you mean \"%s\"?", wanted,
                     suggestion.best);
    else
        draft_refuse(draft, property, "there is no executor \"%s\"; define it under taskd.executors", wanted);
}

void draft_complete_executors(struct draft *draft)
{
    struct settings *settings = draft->settings;
    const GPtrArray *names = draft_names(draft, GROUP_EXECUTORS);
    int schedules = count_schedules(draft);
    for (unsigned i = 0; i < names->len; i++) {
        struct binding *section = names->pdata[i];
        apply_defaults(draft, section, schedules);
        if (!section->broken) {
            check_sizes(draft, section);
            check_thread_limit(draft, section);
            check_hand_off(draft, section);
        }
        if (!schedules && g_str_equal(section->name, SCHEDULER_EXECUTOR))
            g_ptr_array_remove(settings->executors, g_steal_pointer(&section->target));
    }

    settings_index(settings);
    for (unsigned i = 0; i < names->len; i++)
        if (((struct binding *)names->pdata[i])->target)
            check_on_rejected(draft, names->pdata[i]);
    const GPtrArray *types = draft_names(draft, GROUP_TYPES);
    for (unsigned i = 0; i < types->len; i++)
        check_executor_of(draft, types->pdata[i]);
    check_executor_of(draft, draft_single(draft, GROUP_TYPE_DEFAULTS));
}
