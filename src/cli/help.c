#include "cli/help.h"

void help_print_overview(FILE *out)
{
    fputs(HELP_PURPOSE "\n\n"
                       "Usage: taskd COMMAND [ARGUMENT...]\n\nCommands:\n",
          out);
    const GPtrArray *commands = command_all();
    for (unsigned i = 0; i < commands->len; i++) {
        const struct command *command = commands->pdata[i];
        fprintf(out, "  %-10s  %s\n", command->name, command->summary);
    }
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
    g_autoptr(GPtrArray) options = command_options(command);
    g_autoptr(GPtrArray) forms = g_ptr_array_new_with_free_func(g_free);
    int width = 0;
    for (unsigned i = 0; i < options->len; i++) {
        const struct command_option *option = options->pdata[i];
        g_ptr_array_add(forms, g_strjoin(" ", option->name, option->value, NULL));
        width = MAX(width, (int)strlen(forms->pdata[i]));
    }
    puts("\nOptions:");
    for (unsigned i = 0; i < options->len; i++) {
        const struct command_option *option = options->pdata[i];
        printf("  --%-*s  %s\n", width, (char *)forms->pdata[i], option->help);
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
