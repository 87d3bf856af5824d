/* --help and the manual pages, made from what the commands declare. */
#include "cli/help.h"

#include <errno.h>
#include <glib/gstdio.h>

void help_print_overview(FILE *out)
{
    fputs(HELP_PURPOSE "\n\n"
                       "Usage: taskd COMMAND [ARGUMENT...]\n\nCommands:\n",
          out);
    for (const struct command *command = command_first(); command; command = command->next)
        fprintf(out, "  %-14s  %s\n", command->name, command->summary);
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

struct entry {
    const char *name;
    const char *meaning;
};

static const struct entry client_variables[] = {
    {"TASKD_URL",
     "Where the daemon listens. Without it or --url, the address and a private credential are read "
     "from daemon.json in ./data, else in /run/taskd."},
    {"TASKD_TOKEN", "The token to send."},
    {"TASKD_STATE_DIR", "The folder that holds daemon.json, if it is neither of those."},
    {"CURL_CA_BUNDLE", "A file of the only authorities to trust for an https address."},
    {"NO_COLOR", "Turns colours off. They are only ever used on a terminal."},
    {0},
};

static const struct entry files[] = {
    {"/etc/taskd/pools.yml", "The configuration, unless there is a folder conf/ or --config is given."},
    {"/etc/taskd/plugins/", "Your own plugins, under the systemd unit."},
    {"/var/lib/taskd/", "The stored tasks, under the systemd unit."},
    {0},
};

static void put_text(GString *roff, const char *text)
{
    for (; *text; text++) {
        if (*text == '.' && roff->str[roff->len - 1] == '\n')
            g_string_append(roff, "\\&");
        const char *name = *text == '\\'   ? "e"
                           : *text == '-'  ? "-"
                           : *text == '\'' ? "(aq"
                           : *text == '`'  ? "(ga"
                                           : NULL;
        if (name)
            g_string_append_printf(roff, "\\%s", name);
        else
            g_string_append_c(roff, *text);
    }
}

/* `before` is roff; `text` is plain. */
static void put_line(GString *roff, const char *before, const char *text)
{
    put_text(g_string_append(roff, before), text);
    g_string_append_c(roff, '\n');
}

static void put_entry(GString *roff, const char *name, const char *meaning)
{
    put_line(roff, ".TP\n.B ", name);
    put_line(roff, "", meaning);
}

static void put_entries(GString *roff, const char *section, const struct entry *entries)
{
    put_line(roff, ".SH ", section);
    for (; entries->name; entries++)
        put_entry(roff, entries->name, entries->meaning);
}

static GString *start_page(const char *name, const char *summary, const char *synopsis)
{
    /* A package's build sets this, so that it can be repeated exactly. */
    const char *epoch = g_getenv("SOURCE_DATE_EPOCH");
    g_autoptr(GDateTime) now =
        epoch ? g_date_time_new_from_unix_utc(g_ascii_strtoll(epoch, NULL, 10)) : g_date_time_new_now_utc();
    g_autofree char *date = g_date_time_format(now, "%F"), *title = g_ascii_strup(name, -1);
    g_autofree char *purpose = g_strdup_printf("%s - %c%s", name, g_ascii_tolower(*summary), summary + 1);
    GString *roff = g_string_new(NULL);
    g_string_printf(roff, ".TH %s 1 %s \"taskd " TASKD_VERSION "\" \"taskd manual\"\n.nh\n.ad l\n", title,
                    date);
    put_line(roff, ".SH NAME\n", purpose);
    put_line(roff, ".SH SYNOPSIS\n.B ", synopsis);
    return roff;
}

static GString *overview_page(void)
{
    GString *roff = start_page("taskd", "Thread pools as a service", "taskd COMMAND [ARGUMENT...]");
    put_line(roff, ".SH DESCRIPTION\n", HELP_PURPOSE);
    g_string_append(roff, ".SH COMMANDS\n");
    for (const struct command *command = command_first(); command; command = command->next) {
        g_string_append_printf(roff, ".TP\n.BR taskd\\-%s (1)\n", command->name);
        put_line(roff, "", command->summary);
    }
    put_entries(roff, "ENVIRONMENT", client_variables);
    put_entries(roff, "FILES", files);
    put_line(roff, ".SH EXIT STATUS\n", HELP_EXIT_STATUSES);
    return roff;
}

static GString *command_page(const struct command *command, const char *name)
{
    g_autofree char *synopsis = help_synopsis(command);
    GString *roff = start_page(name, command->summary, synopsis);
    g_string_append_printf(roff, ".SH DESCRIPTION\n");
    g_autofree char *description = g_strconcat(command->summary, ".\n\n", command->description, NULL);
    g_auto(GStrv) paragraphs = g_strsplit(description, "\n\n", -1);
    for (char **paragraph = paragraphs; *paragraph && **paragraph; paragraph++)
        put_line(roff, paragraph == paragraphs ? "" : ".PP\n", *paragraph);

    g_string_append(roff, ".SH OPTIONS\n");
    const struct command_option *option;
    for (int i = 0; (option = command_option(command, i)); i++) {
        g_autofree char *form =
            g_strconcat("--", option->name, option->value ? " " : NULL, option->value, NULL);
        put_entry(roff, form, option->help);
    }
    if (command->examples) {
        put_line(roff, ".SH EXAMPLES\n.EX\n", command->examples);
        g_string_append(roff, ".EE\n");
    }
    if (command->is_client)
        put_entries(roff, "ENVIRONMENT", client_variables);
    put_line(roff, ".SH EXIT STATUS\n", HELP_EXIT_STATUSES);
    return g_string_append(roff, ".SH SEE ALSO\n.BR taskd (1)\n");
}

static bool write_page(const char *folder, const struct command *command, GError **error)
{
    g_autofree char *name = g_strjoin("-", "taskd", command ? command->name : NULL, NULL);
    g_autofree char *path = g_strdup_printf("%s/%s.1", folder, name);
    g_autoptr(GString) roff = command ? command_page(command, name) : overview_page();
    return g_file_set_contents_full(path, roff->str, -1, G_FILE_SET_CONTENTS_NONE, 0644, error);
}

static int run_manual(const struct invocation *invocation)
{
    const char *folder = option_value(invocation, "into");
    if (!folder)
        return command_misused(invocation->command,
                               "say where with --into FOLDER; to read them, use `man taskd`");
    if (g_mkdir_with_parents(folder, 0755) != 0)
        return command_fail(EXIT_FAILED, "cannot create the folder %s: %s", folder, g_strerror(errno));
    g_autoptr(GError) error = NULL;
    bool written = write_page(folder, NULL, &error);
    for (const struct command *command = command_first(); written && command; command = command->next)
        written = write_page(folder, command, &error);
    return written ? EXIT_OK : command_fail(EXIT_FAILED, "%s", error->message);
}

COMMAND(manual, .summary = "Write the manual pages into a folder",
        .description = "Installing taskd does this for you.",
        .examples = "taskd manual --into ~/.local/share/man/man1",
        .options = OPTIONS({"into", "FOLDER", "Where to put them"}), .run = run_manual)
