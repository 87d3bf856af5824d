#include <errno.h>

#include "base/suggest.h"
#include "cli/help.h"

static int run_named(const char *name, char **arguments)
{
    const struct command *command = command_find(name);
    if (command)
        return command_run(command, arguments);
    struct suggestion suggestion = {.typed = name};
    for (command = command_first(); command; command = command->next)
        suggestion_offer(&suggestion, command->name);
    if (suggestion.best)
        return command_fail(EXIT_USAGE, "unknown command \"%s\"; did you mean \"%s\"?", name,
                            suggestion.best);
    return command_fail(EXIT_USAGE, "unknown command \"%s\"; `taskd --help` lists the commands", name);
}

/* As in `taskd --url URL list`. */
static int run_after_options(char **arguments)
{
    for (char **word = arguments + 1; *word; word++) {
        const struct command *command = command_find(*word);
        const struct command_option *before = command ? command_find_option(command, word[-1]) : NULL;
        if (!command || (before && before->value && !strchr(word[-1], '=')))
            continue;
        memmove(arguments + 1, arguments, (size_t)(word - arguments) * sizeof *word);
        return command_run(command, arguments + 1);
    }
    return command_fail(EXIT_USAGE, "%s needs a command, such as serve; `taskd --help` lists them",
                        *arguments);
}

static int run(char **arguments)
{
    const char *first = arguments[0];
    if (!first) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }
    if (g_strv_contains((const char *[]){"--version", "-V", "version", NULL}, first)) {
        puts("taskd " TASKD_VERSION);
        return EXIT_OK;
    }
    if (!g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, first))
        return *first == '-' ? run_after_options(arguments) : run_named(first, arguments + 1);
    if (arguments[1])
        return run_named(arguments[1], (char *[]){"--help", NULL});
    help_print_overview(stdout);
    return EXIT_OK;
}

int main(UNUSED int count, char **arguments)
{
    int status = run(arguments + 1);
    if (status == EXIT_OK && (fflush(stdout) != 0 || ferror(stdout)))
        return command_fail(EXIT_FAILED, "cannot write the output: %s", g_strerror(errno));
    return status;
}
