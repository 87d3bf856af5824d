#include "cli/command.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/suggest.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/help.h"
#include "cli/local_time.h"

static struct command *commands; /* in order of name */

static const struct command_option client_options[] = {
    {"url", "URL", "The daemon (default: $TASKD_URL, else the one here)"},
    {"json", NULL, "Print JSON, for scripts"},
    {0},
};
static const struct command_option config_option = {
    "config", "PATH", "The file or folder to read (default: conf/, else /etc/taskd/)"};
static const struct command_option help_option = {"help", NULL, "Show this help"};

void command_register(struct command *command)
{
    struct command **link = &commands;
    while (*link && strcmp((*link)->name, command->name) < 0)
        link = &(*link)->next;
    command->next = *link;
    *link = command;
}

const struct command *command_first(void)
{
    return commands;
}

const struct command *command_find(const char *name)
{
    const struct command *command = commands;
    while (command && !g_str_equal(command->name, name))
        command = command->next;
    return command;
}

const struct command_option *command_option(const struct command *command, int index)
{
    for (const struct command_option *option = command->options; option && option->name; option++)
        if (index-- == 0)
            return option;
    for (const struct command_option *option = client_options; command->is_client && option->name; option++)
        if (index-- == 0)
            return option;
    if (command->takes_settings && index-- == 0)
        return &config_option;
    return index == 0 ? &help_option : NULL;
}

const struct command_option *command_find_option(const struct command *command, const char *word)
{
    if (!g_str_has_prefix(word, "--"))
        return NULL;
    g_autofree char *name = g_strndup(word + 2, strcspn(word + 2, "="));
    const struct command_option *option;
    for (int i = 0; (option = command_option(command, i)); i++)
        if (g_str_equal(option->name, name))
            return option;
    return command->takes_settings && g_str_equal(name, "spring.config.location") ? &config_option : NULL;
}

const char *option_value(const struct invocation *invocation, const char *name)
{
    return g_hash_table_lookup(invocation->options, name);
}

bool option_given(const struct invocation *invocation, const char *name)
{
    return option_value(invocation, name);
}

bool option_duration(const struct invocation *invocation, const char *name, int64_t *ms)
{
    g_autoptr(GError) error = NULL;
    const char *text = option_value(invocation, name);
    if (text && !duration_parse(text, BARE_ONLY_ZERO, ms, &error))
        command_misused(invocation->command, "--%s %s: %s", name, text, error->message);
    return !error;
}

int command_fail(enum exit_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(message), "\n", -1);
    g_autoptr(GString) shown = g_string_new("taskd: ");
    for (char **line = lines; *line; line++) {
        log_escape(shown, *line);
        g_string_append_c(shown, '\n');
    }
    fflush(stdout);
    fputs(shown->str, stderr);
    return (int)status;
}

int command_print_usage(const struct command *command)
{
    g_autofree char *synopsis = help_synopsis(command);
    fprintf(stderr, "Usage: %s\nRun `taskd %s --help` for more.\n", synopsis, command->name);
    return EXIT_USAGE;
}

/* GOption cannot do this job: it has no place for `--any.key=value`, and it guesses about unknown options. */
struct parser {
    const struct command *command;
    char **next;
    GPtrArray *operands;
    GPtrArray *settings;
    GHashTable *options;
};

static const char *similar_option(const struct command *command, const char *name)
{
    struct suggestion suggestion = {.typed = name};
    for (int i = 0; command_option(command, i); i++)
        suggestion_offer(&suggestion, command_option(command, i)->name);
    return suggestion.best;
}

/* Any name may be a setting, for a placeholder to use, unless it looks like a mistyped option. */
static int parse_undeclared(struct parser *parser, const char *name, const char *value)
{
    const struct command *command = parser->command;
    bool is_key = command->takes_settings && strchr(name, '.');
    const char *meant = is_key ? NULL : similar_option(command, name);
    if (meant)
        return command_misused(command, "unknown option --%s; did you mean --%s?", name, meant);
    if (is_key && !value)
        return command_misused(command, "a setting needs an equals sign: write --%s=VALUE", name);
    if (!command->takes_settings || !value)
        return command_misused(command, "unknown option --%s", name);
    g_ptr_array_add(parser->settings, g_strdup_printf("--%s=%s", name, value));
    return EXIT_OK;
}

/* Repeats are joined or refused: keeping only the last would drop a filter or a parent. */
static int keep_value(struct parser *parser, const struct command_option *option, const char *value)
{
    const char *earlier = g_hash_table_lookup(parser->options, option->name);
    char *kept;
    if (!earlier || !option->value || option == &config_option)
        kept = g_strdup(value);
    else if (g_str_has_suffix(option->value, ",..."))
        kept = g_strjoin(",", earlier, value, NULL);
    else if (g_str_equal(option->value, "NAME=VALUE"))
        kept = g_strjoin("\n", earlier, value, NULL);
    else
        return command_misused(parser->command, "--%s is given twice; keep one", option->name);
    g_hash_table_insert(parser->options, (void *)option->name, kept);
    return EXIT_OK;
}

/* A local time becomes an instant with an offset. What is submitted "at 18:30" is for the next 18:30. */
static int keep_instant(struct parser *parser, const struct command_option *option, const char *value)
{
    int64_t ms;
    enum bare_time bare = g_str_equal(parser->command->name, "submit") ? BARE_TIME_NEXT : BARE_TIME_TODAY;
    bool takes_duration = strstr(option->value, "DURATION");
    if (local_time_parse(value, bare, clock_wall_ms(), &ms))
        return keep_value(parser, option, instant_format(ms, (char[INSTANT_TEXT_SIZE]){0}));
    if (instant_parse(value, &ms, NULL) ||
        (takes_duration && duration_parse(value, BARE_ONLY_ZERO, &ms, NULL)))
        return keep_value(parser, option, value);
    return command_misused(
        parser->command,
        "--%s %s: give %sa local time such as 18:30, \"tomorrow 09:00\" or \"2027-01-02 18:30\", "
        "or an instant such as 2027-01-02T10:00:00Z",
        option->name, value, takes_duration ? "a duration such as 15m, " : "");
}

static int parse_option(struct parser *parser, const char *argument)
{
    const char *equals = strchrnul(argument, '=');
    g_autofree char *name = g_strndup(argument + 2, equals - argument - 2);
    const char *value = *equals ? equals + 1 : NULL;
    const struct command_option *option = command_find_option(parser->command, argument);

    if (!option)
        return parse_undeclared(parser, name, value);
    if (!option->value && value)
        return command_misused(parser->command, "--%s takes no value", name);
    if (option->value && !value) {
        if (!*parser->next)
            return command_misused(parser->command, "--%s needs a value: --%s %s", name, name, option->value);
        value = *parser->next++;
    }
    if (option == &config_option)
        g_ptr_array_add(parser->settings, g_strdup_printf("--%s=%s", name, value));
    if (option->value && strstr(option->value, "INSTANT"))
        return keep_instant(parser, option, value);
    return keep_value(parser, option, value ? value : "");
}

static int parse(struct parser *parser)
{
    int status = EXIT_OK;
    bool options_ended = false;
    while (status == EXIT_OK && *parser->next) {
        char *argument = *parser->next++;
        if (options_ended || argument[0] != '-' || !argument[1] || g_ascii_isdigit(argument[1]))
            g_ptr_array_add(parser->operands, argument);
        else if (g_str_equal(argument, "--"))
            options_ended = true;
        else if (g_str_equal(argument, "-h"))
            status = parse_option(parser, "--help");
        else if (argument[1] == '-')
            status = parse_option(parser, argument);
        else
            status = command_misused(
                parser->command, "unknown option %s; options have two dashes, and `--` ends them", argument);
    }
    return status;
}

int command_run(const struct command *command, char **arguments)
{
    g_autoptr(GPtrArray) operands = g_ptr_array_new();
    g_autoptr(GPtrArray) settings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) options = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    int status = parse(&(struct parser){command, arguments, operands, settings, options});
    if (status != EXIT_OK)
        return status;

    g_ptr_array_add(operands, NULL);
    g_ptr_array_add(settings, NULL);
    struct invocation invocation = {command,
                                    (char **)operands->pdata,
                                    (int)operands->len - 1,
                                    (char **)settings->pdata,
                                    options,
                                    .json = g_hash_table_contains(options, "json")};
    if (option_given(&invocation, "help")) {
        help_print_command(command);
        return EXIT_OK;
    }
    if (invocation.operand_count < command->min_operands)
        return command_misused(command, "%s needs %s", command->name, command->usage);
    if (invocation.operand_count > command->max_operands)
        return command_misused(command, "unexpected argument \"%s\"%s",
                               invocation.operands[command->max_operands],
                               command->max_operands     ? "; quote an argument that has spaces"
                               : command->takes_settings ? "; a file is named with --config"
                                                         : "");
    g_autoptr(client) daemon = command->is_client ? client_new(option_value(&invocation, "url")) : NULL;
    invocation.daemon = daemon;
    return command->run(&invocation);
}
