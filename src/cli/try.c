/* taskd try: one handler without a daemon. A shared library's runs in this process, for a debugger. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "base/error.h"
#include "base/id.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/input.h"
#include "cli/try_steps.h"
#include "runner/registry.h"
#include "runner/so/so.h"
#include "runner/standalone.h"

enum { CHILD_DEPTH_MAX = 64 };

static const struct settings *program; /* its configuration, unless the plugin is a shared library */
static struct module module;
static struct type_settings type_settings = {.kill_after_ms = 5000};
/* The daemon's defaults, so that a handler meets them here first. */
static const struct limit_settings limits = {.payload_bytes = 16 << 20, .result_bytes = 16 << 20};

struct trial {
    struct plugin_call call;
    struct trial *parent;
    int depth;
    enum call_result result;
    GPtrArray *children; /* struct trial */
    struct slot_server server;
    struct trial_steps steps;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these two */
static struct trial *innermost;
static bool stopping;

static void print_log(const char *bytes, size_t size)
{
    fwrite(bytes, 1, size, stderr);
}

static int find_handler(const char *name)
{
    for (size_t i = 0; i < module.handler_count; i++)
        if (g_str_equal(module.handlers[i].name, name))
            return (int)i;
    return -1;
}

static bool has_type(const char *name)
{
    return program ? plugins_offer(settings_type(program, name)->handler ?: name) : find_handler(name) >= 0;
}

static void stop_locked(struct trial *trial)
{
    if (program) {
        plugin_call_stop(&trial->call);
    } else {
        trial->server.slot->cancelled = true;
        run_interrupt(trial->server.run);
    }
}

static void trial_free(void *data)
{
    struct trial *trial = data;
    plugin_call_clear(&trial->call);
    trial_steps_clear(&trial->steps);
    g_ptr_array_unref(trial->children);
    g_free(trial);
}

static void set_innermost(struct trial *trial)
{
    pthread_mutex_lock(&lock);
    innermost = trial;
    if (trial && stopping)
        stop_locked(trial);
    pthread_mutex_unlock(&lock);
}

static uint64_t submit_child(struct plugin_call *call, const struct record *request, GError **error);
static GBytes *await_child(struct plugin_call *call, struct child_await *await, GError **error);

static void run_here(struct trial *trial)
{
    struct slot_server *server = &trial->server;
    if (!slot_server_open(server, -1))
        g_error("cannot map memory: %s", g_strerror(errno));
    call_output_open(&trial->call);
    slot_server_run_here(server, &module);
    slot_server_post(server, &trial->call, &(struct destination){.handler = find_handler(trial->call.type)});
    set_innermost(trial);
    run_request(server->run);
    set_innermost(trial->parent);
    if (!slot_server_read_outcome(server, &trial->result)) {
        trial->result = CALL_FAILED;
        trial->call.error = g_strdup("the plugin wrote over memory that is not its own");
    }
    slot_server_finish(server);
    call_output_close(&trial->call);
    slot_server_close(server);
}

static struct trial *run_trial(struct trial *parent, const struct record *request)
{
    struct trial *trial = g_new(struct trial, 1);
    *trial = (struct trial){
        .call = {.type_settings = &type_settings,
                 .limits = &limits,
                 .type = request->type,
                 .key = request->key,
                 .context = request->context,
                 .id = id_take(1),
                 .attempt = 1,
                 .timeout_ms = request->timeout_ms,
                 .payload = request->payload,
                 .submit_child = submit_child,
                 .await_child = await_child,
                 .follow_log = print_log,
                 .steps = {&trial_step_keeper, &trial->steps.stored}},
        .parent = parent,
        .depth = parent ? parent->depth + 1 : 0,
        .children = g_ptr_array_new_with_free_func(trial_free),
    };
    do {
        plugin_call_clear(&trial->call);
        if (program) {
            set_innermost(trial);
            trial->result = standalone_run(&trial->call);
            set_innermost(parent);
        } else {
            run_here(trial);
        }
        trial->result = plugin_call_settle_steps(&trial->call, trial->result);
    } while (trial->result == CALL_SUSPENDED && trial_skip_wait(&trial->call));
    return trial;
}

/* A child runs at once, while its parent waits. */
static uint64_t submit_child(struct plugin_call *call, const struct record *request, GError **error)
{
    struct trial *parent = CONTAINER_OF(call, struct trial, call);
    if (!has_type(request->type))
        return error_set(error, ERROR_NOT_FOUND, "taskd try has only this plugin's handlers, and %s is none",
                         request->type);
    if (parent->depth == CHILD_DEPTH_MAX)
        return error_set(error, ERROR_INVALID, "children may be nested only %d deep", CHILD_DEPTH_MAX);
    struct trial *child = run_trial(parent, request);
    g_ptr_array_add(parent->children, child);
    return child->call.id;
}

static GBytes *await_child(struct plugin_call *call, struct child_await *await, GError **error)
{
    struct trial **child = (struct trial **)CONTAINER_OF(call, struct trial, call)->children->pdata;
    while ((*child)->call.id != await->id)
        child++;
    await->seen = true;
    await->state = (*child)->result == CALL_SUCCEEDED   ? STATE_SUCCEEDED
                   : (*child)->result == CALL_TIMED_OUT ? STATE_TIMED_OUT
                                                        : STATE_FAILED;
    if ((*child)->result == CALL_SUCCEEDED)
        return (*child)->call.result ? g_bytes_ref((*child)->call.result) : g_bytes_new(NULL, 0);
    error_set(error, ERROR_CONFLICT, "%s", (*child)->call.error);
    return NULL;
}

static const char *type_asked_for;

static void *stop_later(void *timeout_ms)
{
    g_usleep(GPOINTER_TO_SIZE(timeout_ms) * 1000);
    pthread_mutex_lock(&lock);
    stopping = true;
    for (struct trial *trial = innermost; trial; trial = trial->parent)
        stop_locked(trial);
    pthread_mutex_unlock(&lock);
    if (!program)
        return NULL;
    g_usleep(settings_type(program, type_asked_for)->kill_after_ms * 1000);
    pthread_mutex_lock(&lock);
    for (struct trial *trial = innermost; trial; trial = trial->parent)
        plugin_call_kill(&trial->call);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static int report_failure(const struct trial *trial)
{
    const struct plugin_call *call = &trial->call;
    g_autoptr(GString) verdict = g_string_new(trial->result == CALL_GAVE_UP     ? "gave up"
                                              : trial->result == CALL_TIMED_OUT ? "timed out"
                                              : trial->result == CALL_SUSPENDED ? "suspended"
                                                                                : "failed");
    if (call->has_exit_code)
        g_string_append_printf(verdict, ", exit code %d", call->exit_code);
    if (call->retry_in_ms) {
        g_autofree char *wait = duration_format(call->retry_in_ms);
        g_string_append_printf(verdict, ", retry in %s", wait);
    }
    return command_fail(EXIT_FAILED, "%s: %s", verdict->str, call->error);
}

static int report(const struct trial *trial)
{
    if (trial->result != CALL_SUCCEEDED)
        return report_failure(trial);
    size_t size = 0;
    const void *result = trial->call.result ? g_bytes_get_data(trial->call.result, &size) : "";
    if (fwrite(result, 1, size, stdout) != size || fflush(stdout) != 0)
        return command_fail(EXIT_FAILED, "cannot write the result: %s", g_strerror(errno));
    return EXIT_OK;
}

static int refuse_handler(const char *path, const char *name)
{
    g_autoptr(GString) list = g_string_new("");
    g_autoptr(GPtrArray) handlers = program ? plugins_handlers() : g_ptr_array_new();
    for (size_t i = 0; i < module.handler_count; i++)
        g_ptr_array_add(handlers, module.handlers[i].name);
    for (unsigned i = 0; i < handlers->len; i++)
        g_string_append_printf(list, "%s\n", (char *)handlers->pdata[i]);
    return command_fail(EXIT_USAGE, "%s has no handler %s; it has:\n%s", path, name, list->str);
}

static int run_handler(const char *path, struct record *request)
{
    if (!has_type(request->type))
        return refuse_handler(path, request->type);
    type_asked_for = request->type;
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) payload = read_standard_input((int)(limits.payload_bytes >> 20), &error);
    if (!payload)
        return command_fail(EXIT_USAGE, "%s",
                            error->code == ERROR_TOO_LARGE
                                ? "the payload is over 16MB, the daemon's default limit"
                                : error->message);
    request->payload = payload;

    pthread_t stopper;
    if (request->timeout_ms &&
        pthread_create(&stopper, NULL, stop_later, GSIZE_TO_POINTER(request->timeout_ms)) == 0)
        pthread_detach(stopper);
    id_start(0, 0);
    struct trial *trial = run_trial(NULL, request);
    int status = report(trial);
    trial_free(trial);
    return status;
}

static int try_program(const struct invocation *invocation, const GArray *settings, struct record *request)
{
    const char *word = invocation->operands[0];
    const struct config *config = config_load(invocation->settings, environ, NULL);
    g_autofree char *faults = config_error_text(config);
    g_autoptr(GError) error = NULL;
    log_set_level("ROOT", LEVEL_WARN);
    program = config->settings ? standalone_start(config, word, settings, &error) : NULL;
    int status = program ? run_handler(word, request)
                 : error ? command_fail(EXIT_USAGE, "%s: %s", word, error->message)
                         : command_fail(EXIT_USAGE, "%s", faults);
    standalone_stop();
    config_unref(config);
    return status;
}

static void do_nothing(UNUSED int number)
{
}

static int run_try(const struct invocation *invocation)
{
    const char *path = invocation->operands[0];
    g_autoptr(GError) error = NULL;
    struct record request = {.type = invocation->operands[1],
                             .key = (char *)option_value(invocation, "key"),
                             .context = (char *)option_value(invocation, "context")};
    const char *timeout = option_value(invocation, "timeout");
    if (timeout && !duration_parse(timeout, BARE_ONLY_ZERO, &request.timeout_ms, &error))
        return command_misused(invocation->command, "--timeout: %s", error->message);
    if (request.context && !strchr(request.context, '='))
        return command_misused(invocation->command, "--context takes NAME=VALUE");
    trial_signals = option_value(invocation, "signal");
    if (trial_signals && !strchr(trial_signals, '='))
        return command_misused(invocation->command, "--signal takes NAME=VALUE");

    g_autoptr(GArray) settings = g_array_new(false, false, sizeof(struct setting));
    g_autoptr(GStringChunk) names = g_string_chunk_new(256);
    for (char **operand = invocation->operands + 2; *operand; operand++) {
        char *equals = strchr(*operand, '=');
        if (!equals || equals == *operand)
            return command_misused(invocation->command,
                                   "\"%s\" is no NAME=VALUE setting; the payload comes on standard input",
                                   *operand);
        struct setting setting = {g_string_chunk_insert_len(names, *operand, equals - *operand), equals + 1};
        g_array_append_val(settings, setting);
    }
    if (standalone_is_program(path))
        return try_program(invocation, settings, &request);
    type_settings.settings = settings;
    g_autoptr(GBytes) packed = settings_as_pairs(settings);
    struct pairs pairs;
    pairs.bytes = (char *)g_bytes_get_data(packed, &pairs.size);

    if (!so_file_check(path, &error))
        return command_fail(EXIT_USAGE, "%s: %s", path, error->message);
    signal(SIGPIPE, do_nothing); /* as in a host */
    /* Without a slash, the loader would search the system's folders. */
    g_autofree char *located = strchr(path, '/') ? g_strdup(path) : g_strconcat("./", path, NULL);
    int status = module_start(&module, located, pairs)
                     ? run_handler(path, &request)
                     : command_fail(EXIT_USAGE, "%s: %s", path, module.error);
    module_stop(&module);
    return status;
}

COMMAND(try, .summary = "Run one handler of a plugin, without a daemon",
        .usage = "PLUGIN HANDLER [NAME=VALUE ...]",
        .description = "The payload is standard input. The result goes to standard output and the log\n"
                       "to standard error.\n\n"
                       "PLUGIN is a .so file, a .py or .mjs file, or the name of a program in the\n"
                       "configuration. A .so file runs in this process, and nothing catches a crash,\n"
                       "so gdb and valgrind see it as it is. A program runs as it would in the daemon,\n"
                       "with its configured environment and settings.\n\n"
                       "Each NAME=VALUE is a setting, of the task and of the plugin. A child task runs\n"
                       "at once, and must be one of this plugin's handlers. A task that suspends runs\n"
                       "again at once: a sleep is skipped, and a signal that is not given times out.",
        .examples = "echo hello | taskd try plugins/shout.so shout\n"
                    "echo 17 | taskd try plugins/shop_tasks.py send_receipt\n"
                    "valgrind taskd try plugins/resize.so resize width=640 < photo.jpg > small.jpg",
        .min_operands = 2, .max_operands = ANY_NUMBER,
        .options = OPTIONS({"timeout", "DURATION", "Ask the handler to stop after this long"},
                           {"key", "KEY", "The key for taskd_key"},
                           {"context", "NAME=VALUE", "A field for taskd_context; may be repeated"},
                           {"signal", "NAME=VALUE", "A signal that the task has been sent; may be repeated"}),
        .takes_settings = true, .run = run_try)
