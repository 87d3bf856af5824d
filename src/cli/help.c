#include "cli/help.h"

void help_print_overview(FILE *out)
{
    fputs(HELP_PURPOSE "\n\n"
                       "Usage: taskd COMMAND [ARGUMENT...]\n\nCommands:\n",
          out);
    for (const struct command *command = command_first(); command; command = command->next)
        fprintf(out, "  %-10s  %s\n", command->name, command->summary);
    fputs("\n`taskd COMMAND --help` explains one command; `taskd --version` shows the version.\n"
          "Exit status: " HELP_EXIT_STATUSES "\n",
          out);
}

char *help_synopsis(const struct command *command)
{
    return g_strdup_printf("taskd %s%s%s [OPTION...]%s", command->name, command->usage ? " " : "",
                           command->usage ? command->usage : "",
                           command->takes_settings ? " [--KEY=VALUE...]" : "");
}

static void print_options(const struct command *command)
{
    const struct command_option *option;
    int width = 0;
    for (int i = 0; (option = command_option(command, i)); i++)
        width = MAX(width, (int)(strlen(option->name) + (option->value ? strlen(option->value) + 1 : 0)));
    puts("\nOptions:");
    for (int i = 0; (option = command_option(command, i)); i++) {
        g_autofree char *form = g_strjoin(" ", option->name, option->value, NULL);
        printf("  --%-*s  %s\n", width, form, option->help);
    }
}

void help_print_command(const struct command *command)
{
    g_autofree char *synopsis = help_synopsis(command);
    printf("%s.\n\nUsage: %s\n", command->summary, synopsis);
    if (command->description)
        printf("\n%s\n", command->description);
    print_options(command);
    if (!command->examples)
        return;
    puts("\nExamples:");
    g_auto(GStrv) examples = g_strsplit(command->examples, "\n", -1);
    for (char **example = examples; *example && **example; example++)
        printf("  %s\n", *example);
}
