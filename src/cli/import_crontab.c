/* Turns each job of a crontab into a scheduled `exec` type, with the environment that cron would give it. */
#include "base/error.h"
#include "cli/command.h"
#include "cron/cron.h"
#include "cron/crontab.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CRONTAB_BYTES_MAX (1 << 20)
#define NAME_PART_MAX 40
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Runs its arguments, logs what they print, and mails that if there is any. The exit status stays theirs. */
static const char *const mail_script[] = {
    "taskd_copy=$(command -p mktemp) || exit",
    "trap 'command -p rm -f \"$taskd_copy\"' EXIT",
    "trap 'exit 143' TERM",
    "taskd_status=$({ { \"$@\" 2>&1 3>&-; echo $? >&3; } | command -p tee \"$taskd_copy\" >&2; } 3>&1)",
    "[ ! -s \"$taskd_copy\" ] || {",
    "  printf 'From: %s\\nTo: %s\\n' \"${MAILFROM:-$LOGNAME}\" \"$MAILTO\"",
    "  printf 'Subject: Cron <%s@%s> %s\\n' \"$LOGNAME\" \"$(command -p uname -n)\" \"$3\"",
    "  printf 'Content-Type: %s\\n\\n' \"${CONTENT_TYPE:-text/plain; charset=UTF-8}\"",
    "  command -p cat \"$taskd_copy\"",
    "} | PATH=$PATH:/usr/sbin sendmail -i -t || echo \"the output could not be mailed to $MAILTO\" >&2",
    "exit \"$taskd_status\"",
};

struct import {
    const char *file;        /* as messages name it */
    const char *prefix;      /* of the types' names; empty if the crontab has no name */
    const char *daemon_user; /* whom the commands will run as */
    const char *owner;       /* of the lines that name no user */
    bool system;             /* every job names a user */
    GTree *variables;        /* those that the crontab has set so far */
    GHashTable *names;
    GString *out;
    bool mails;
    bool has_owners_jobs;
};

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW, 0);
}

static bool is_plain_in_yaml(gunichar letter)
{
    return g_unichar_isprint(letter) && letter != 0x2028 && letter != 0x2029;
}

static void append_comment(GString *out, const char *before, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_string_append_printf(out, "    %s", before);
    for (const char *at = valid; *at; at = g_utf8_next_char(at))
        g_string_append_unichar(out, is_plain_in_yaml(g_utf8_get_char(at)) ? g_utf8_get_char(at) : ' ');
    g_string_append_c(out, '\n');
}

/* So that taskd's own placeholders leave it alone. */
static GString *escape_placeholders(const char *text)
{
    GString *escaped = g_string_new(text);
    g_string_replace(escaped, "${", "\\${", 0);
    return escaped;
}

/* Appends `before`, the text as a YAML string, and `after`. Single quotes keep a command readable. */
static void append_value(GString *out, const char *before, const char *text, const char *after)
{
    g_autoptr(GString) value = escape_placeholders(text);
    char quote = '\'';
    for (const char *at = value->str; *at; at = g_utf8_next_char(at))
        if (!is_plain_in_yaml(g_utf8_get_char(at)))
            quote = '"';
    g_string_append_printf(out, "%s%c", before, quote);
    for (const char *at = value->str; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (*at == quote || (*at == '\\' && quote == '"'))
            g_string_append_c(out, quote == '"' ? '\\' : '\'');
        if (letter == '\n')
            g_string_append(out, "\\n");
        else if (!is_plain_in_yaml(letter))
            g_string_append_printf(out, "\\U%08x", letter);
        else
            g_string_append_unichar(out, letter);
    }
    g_string_append_printf(out, "%c%s", quote, after);
}

static char *name_part(const char *path)
{
    g_autofree char *base = g_path_get_basename(path);
    g_autofree char *lower = g_ascii_strdown(base, -1);
    g_auto(GStrv) words = g_regex_split_simple("[^a-z0-9]+", lower, G_REGEX_RAW, 0);
    GString *part = g_string_new(NULL);
    for (char **word = words; *word; word++)
        if (**word && part->len + strlen(*word) < NAME_PART_MAX)
            g_string_append_printf(part, "%s%s", part->len ? "-" : "", *word);
    return g_string_free(part, false);
}

/* The first program that does more than test or prepare. It only names the type, so a guess will do. */
static char *guess_program(const char *command)
{
    g_auto(GStrv) steps = g_regex_split_simple("&&|\\|\\||;", command, G_REGEX_RAW, 0);
    for (char **step = steps; *step; step++)
        for (const char *at = g_strchug(*step); *at;) {
            g_autofree char *word = crontab_take_word(&at);
            if (matches("^(cd|test|\\[|\\.|command|sleep|umask|export)$|\\$\\(", word))
                break;
            if (!matches("^(if|then|else|exec|env|nice|ionice|timeout|[{(!]|[-\\d].*|\\w+=.*)$", word))
                return name_part(word);
        }
    return g_strdup("");
}

/* Without a prefix, a digest keeps the job from replacing one of an earlier import that runs the same
 * program. */
static const char *choose_name(struct import *import, const char *times, const char *command)
{
    g_autofree char *program = guess_program(command);
    g_autofree char *job = g_strconcat(times, " ", command, NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, job, -1);
    const char *subject = *program ? program : "job";
    g_autofree char *base = *import->prefix ? g_strdup_printf("%s-%s", import->prefix, subject)
                                            : g_strdup_printf("cron-%s-%.6s", subject, digest);
    /* Keys match whatever their dashes, so names must differ in more than those. */
    for (int n = 1;; n++) {
        g_autofree char *name = n == 1 ? g_strdup(base) : g_strdup_printf("%s-%d", base, n);
        g_autoptr(GString) key = g_string_new(name);
        g_string_replace(key, "-", "", 0);
        if (!g_hash_table_contains(import->names, key->str)) {
            g_hash_table_insert(import->names, g_strdup(key->str), name);
            return g_steal_pointer(&name);
        }
    }
}

static const char *variable(const struct import *import, const char *name, const char *fallback)
{
    return g_tree_lookup(import->variables, name) ?: fallback;
}

static gboolean append_variable(void *name, void *value, void *out)
{
    g_string_append_printf(out, "          %s: ", (char *)name);
    append_value(out, "", value, "\n");
    return false;
}

static void append_mail_script(struct import *import)
{
    g_string_append(import->out, "          - /bin/sh\n          - -c\n");
    g_string_append_printf(import->out, "          - %s\n",
                           import->mails ? "*mail-output" : "&mail-output |");
    for (size_t i = 0; !import->mails && i < G_N_ELEMENTS(mail_script); i++) {
        g_autoptr(GString) line = escape_placeholders(mail_script[i]);
        g_string_append_printf(import->out, "            %s\n", line->str);
    }
    g_string_append(import->out, "          - mail-output\n");
    import->mails = true;
}

static void append_settings(struct import *import, const char *user, const char *command)
{
    GString *out = import->out;
    const struct passwd *account = getpwnam(user);
    const char *const defaults[][2] = {{"HOME", account ? account->pw_dir : "/"},
                                       {"LOGNAME", user},
                                       {"PATH", "/usr/bin:/bin"},
                                       {"SHELL", "/bin/sh"}};
    const char *home = variable(import, "HOME", defaults[0][1]);
    g_string_append(out, "      settings:\n        command:\n");
    if (*variable(import, "MAILTO", ""))
        append_mail_script(import);
    append_value(out, "          - ", variable(import, "SHELL", "/bin/sh"), "\n          - -c\n");
    append_value(out, "          - ", command, "\n        stdout: log\n");
    /* cron runs the command even if there is no such folder. */
    append_value(out, "        directory: ", g_file_test(home, G_FILE_TEST_IS_DIR) ? home : "/",
                 "\n        env:\n");
    for (size_t i = 0; i < G_N_ELEMENTS(defaults); i++)
        if (!variable(import, defaults[i][0], NULL))
            append_variable((char *)defaults[i][0], (char *)defaults[i][1], out);
    g_tree_foreach(import->variables, append_variable, out);
}

static void append_type(struct import *import, const char *times, const char *user, const char *text)
{
    GString *out = import->out;
    g_autofree char *input = NULL;
    g_autofree char *command = crontab_split_command(text, &input);
    g_string_append_printf(out, "    %s:\n      handler: exec\n", choose_name(import, times, command));
    append_value(out, "      cron: ", times, "\n");
    if (*variable(import, "CRON_TZ", ""))
        append_value(out, "      zone: ", variable(import, "CRON_TZ", NULL), "\n");
    g_string_append(out, "      missed: skip\n      on-interrupt: fail\n");
    if (matches("(?<![&>|<\\\\])&(?!&)", command))
        g_string_append(out,
                        "      timeout: 365d  # or what it starts with & would be stopped after an hour\n");
    if (input)
        append_value(out, "      payload: ", input, "\n");
    append_settings(import, user, command);
}

/* In a copy of a system crontab, the first word is a user's name that the shell could not run. */
static bool begins_with_user(const struct import *import, const char *text)
{
    g_autofree char *word = crontab_take_word(&text);
    g_auto(GStrv) folders = g_strsplit(variable(import, "PATH", "/usr/bin:/bin"), ":", -1);
    for (char **folder = folders; *folder; folder++) {
        g_autofree char *path = g_build_filename(*folder, word, NULL);
        if (access(path, X_OK) == 0)
            return false;
    }
    return *text && getpwnam(word);
}

static bool import_job(struct import *import, const struct crontab_line *line, GError **error)
{
    if (g_str_equal(line->times, "@reboot"))
        return error_set(error, ERROR_INVALID, "@reboot is no schedule; run the command from a systemd unit");
    const char *zone = variable(import, "CRON_TZ", "");
    if (!cron_check(line->times, *zone ? zone : NULL, error))
        return false;

    const char *text = line->rest;
    g_autofree char *user =
        import->system || begins_with_user(import, text) ? crontab_take_word(&text) : NULL;
    if (!*text || *text == '%')
        return error_set(error, ERROR_INVALID, "the line has no command");
    if (user && !g_str_equal(user, import->daemon_user))
        return error_set(
            error, ERROR_INVALID,
            "it runs as the user %s, but taskd runs every command as %s; leave it to cron, or give "
            "--user if taskd does run as that user",
            user, import->daemon_user);
    import->has_owners_jobs |= !user;
    append_type(import, line->times, user ?: import->owner, text);
    return true;
}

static bool import_variable(struct import *import, const struct crontab_line *line, GError **error)
{
    if (!matches("^[A-Za-z_][A-Za-z0-9_]*$", line->name))
        return error_set(error, ERROR_INVALID, "\"%s\" is not a name that a shell's variable can have",
                         line->name);
    if (g_str_equal(line->name, "RANDOM_DELAY"))
        return error_set(error, ERROR_INVALID, "taskd has no random delay; begin the commands with a sleep");
    if (!g_str_equal(line->name, "LOGNAME")) /* which cron does not let a crontab change */
        g_tree_insert(import->variables, g_strdup(line->name), g_strdup(line->value));
    return true;
}

static bool import_line(struct import *import, const char *text, GError **error)
{
    __attribute__((cleanup(crontab_line_clear))) struct crontab_line line;
    if (!crontab_line_parse(text, &line, error))
        return false;
    if (line.kind == CRONTAB_BLANK)
        g_string_append_c(import->out, '\n');
    else if (line.kind == CRONTAB_COMMENT)
        append_comment(import->out, "", strchr(text, '#'));
    else if (!g_utf8_validate(text, -1, NULL))
        return error_set(error, ERROR_INVALID, "this is not UTF-8 text; save the file as UTF-8");
    else
        return (line.kind == CRONTAB_JOB ? import_job : import_variable)(import, &line, error);
    return true;
}

static int import_text(struct import *import, const char *text)
{
    int status = EXIT_OK;
    text += g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    g_auto(GStrv) lines = g_regex_split_simple("\r*\n|\r", text, G_REGEX_RAW, 0);
    for (int i = 0; lines[i] && (*lines[i] || lines[i + 1]); i++) {
        g_autoptr(GError) error = NULL;
        if (import_line(import, lines[i], &error))
            continue;
        status = command_fail(EXIT_FAILED, "%s:%d: line not imported: %s\n  %s", import->file, i + 1,
                              error->message, g_strdelimit(lines[i], "\t", ' '));
        append_comment(import->out, "# Not imported: ", lines[i]);
    }
    printf(
        /* The file that this is appended to may not end with a newline. */
        "\n---\n# From a crontab. Unlike cron, taskd skips a run while the last one is unfinished, and "
        "keeps\n"
        "# what a command prints in its task's log. Only a MAILTO sends mail.\n%s%s",
        g_hash_table_size(import->names) ? "taskd:\n  tasks:\n" : "", import->out->str);
    if (import->has_owners_jobs && !g_str_equal(import->owner, import->daemon_user))
        command_fail(status,
                     "note: these commands of %s will run as the user %s, who needs access to their files",
                     import->owner, import->daemon_user);
    if (import->mails)
        command_fail(status,
                     "note: MAILTO needs a sendmail; under systemd, see \"Mail\" in \"Coming from cron\"");
    return status;
}

static char *read_crontab(const char *path, GError **error)
{
    FILE *file = path ? fopen(path, "re") : stdin;
    g_autofree char *text = g_malloc0(CRONTAB_BYTES_MAX + 2);
    size_t size = file ? fread(text, 1, CRONTAB_BYTES_MAX + 1, file) : 0;
    if (!file || ferror(file))
        error_set(error, ERROR_INVALID, "cannot be read: %s", g_strerror(errno));
    else if (size > CRONTAB_BYTES_MAX)
        error_set(error, ERROR_INVALID, "this is larger than 1MB; split it");
    else if (strlen(text) < size)
        error_set(error, ERROR_INVALID, "this is not UTF-8 text; save the file as UTF-8");
    if (file && path)
        fclose(file);
    return *error ? NULL : g_steal_pointer(&text);
}

static int run_import(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    const char *path = g_strcmp0(invocation->operands[0], "-") ? invocation->operands[0] : NULL;
    const char *file = path ?: "standard input";
    g_autofree char *text = read_crontab(path, &error);
    if (!text)
        return command_fail(EXIT_USAGE, "%s: %s", file, error->message);

    g_autofree char *absolute = g_canonicalize_filename(path ?: "/", NULL);
    g_autofree char *prefix = name_part(option_value(invocation, "prefix") ?: absolute);
    g_autoptr(GTree) variables = g_tree_new_full((GCompareDataFunc)(void *)g_strcmp0, NULL, g_free, g_free);
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GString) out = g_string_new(NULL);
    struct import import = {
        .file = file,
        .prefix = prefix,
        .daemon_user = option_value(invocation, "user")
                           ?: getpwnam("taskd") ? "taskd"
                                                : g_get_user_name(),
        .owner =
            matches("^/var/spool/cron/", absolute) && path ? strrchr(absolute, '/') + 1 : g_get_user_name(),
        .system = option_given(invocation, "system") ||
                  (path && matches("/etc/crontab$|/cron\\.d/[^/]+$", absolute)),
        .variables = variables,
        .names = names,
        .out = out,
    };
    return import_text(&import, text);
}

COMMAND_NAMED(
    import_crontab, "import-crontab", .summary = "Print configuration that does what a crontab does",
    .usage = "[FILE]", .max_operands = 1,
    .description = "Reads standard input if there is no FILE. Lines that cannot be carried over, such\n"
                   "as @reboot or another user's, are named on standard error, with exit status 1.",
    .examples = "crontab -l | taskd import-crontab >> conf/pools.yml\n"
                "taskd import-crontab /etc/cron.d/shop --user shop",
    .options = OPTIONS({"system", NULL, "Each job names a user, as in /etc/crontab and cron.d"},
                       {"user", "NAME", "Whom taskd runs as (default: taskd if that user exists, else you)"},
                       {"prefix", "NAME", "Begins each type's name (default: the file's name, or cron)"}),
    .run = run_import)
