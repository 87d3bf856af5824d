/* Completion for bash. The script hands the line back to this command, which reads the commands' tables. */
#include <stdio.h>
#include <unistd.h>

#include "cli/client.h"
#include "model/record.h"

#define DAEMON_TIMEOUT_SECONDS 2
#define RECENT_TASKS "20"
/* The script's cue to offer file names. */
#define WANTS_FILES EXIT_FAILED

static const char script[] = "# bash completion for taskd\n"
                             "_taskd() {\n"
                             "    local found status\n"
                             "    found=$(\"${1/#\\~/$HOME}\" completion --line "
                             "\"${COMP_LINE:0:COMP_POINT}\" --word \"$2\" 2>/dev/null)\n"
                             "    status=$?\n"
                             "    COMPREPLY=()\n"
                             "    if [[ $status == 1 ]]; then\n"
                             "        compopt -o default\n"
                             "    elif [[ $found ]]; then\n"
                             "        mapfile -t COMPREPLY <<<\"$found\"\n"
                             "    fi\n"
                             "}\n"
                             "complete -F _taskd taskd\n";

struct completion {
    const char *typed; /* the start of the value that is being completed */
    const char *word;  /* what bash will replace: it splits at = and :, and not at commas */
    const char *url;
};

static void offer(const struct completion *completion, const char *candidate)
{
    /* What is offered lands on the command line, so a name that the shell would act on is left out. */
    bool is_safe = !candidate[strspn(candidate, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.:/@+")];
    size_t size = strlen(completion->typed), word_size = strlen(completion->word);
    if (!*candidate || !is_safe || g_ascii_strncasecmp(candidate, completion->typed, size) != 0)
        return;
    if (word_size >= size)
        printf("%.*s%s\n", (int)(word_size - size), completion->word, candidate);
    else
        puts(candidate + size - word_size);
}

static void offer_from_daemon(const struct completion *completion, const char *path, const char *list,
                              const char *member)
{
    g_autoptr(client) daemon = client_new(completion->url);
    alarm(DAEMON_TIMEOUT_SECONDS);
    g_autoptr(client_reply) reply = client_get(daemon, path, NULL);
    alarm(0);
    const cJSON *item;
    cJSON_ArrayForEach (item, field(reply ? reply->json : NULL, list))
        offer(completion, field_text(item, member));
}

/* `form` is a value as the tables write it, such as "STATE,..." or "[ID...]". */
static int offer_values(struct completion *completion, const char *form)
{
    const char *comma = strrchr(completion->typed, ',');
    if (comma && strstr(form, ",..."))
        completion->typed = comma + 1;
    form += *form == '[';
    g_autofree char *kind = g_strndup(form, strcspn(form, ",.]"));
    if (g_strv_contains((const char *[]){"FILE", "FOLDER", "PATH", NULL}, kind))
        return WANTS_FILES;
    if (g_str_equal(kind, "TYPE"))
        offer_from_daemon(completion, "/types", "types", "name");
    else if (g_str_equal(kind, "EXECUTOR"))
        offer_from_daemon(completion, "/actuator/executors", "executors", "name");
    else if (g_str_equal(kind, "ID"))
        offer_from_daemon(completion, "/tasks?limit=" RECENT_TASKS, "tasks", "id");
    else if (g_ascii_islower(*kind))
        offer(completion, kind);
    for (enum task_state state = 0; g_str_equal(kind, "STATE") && state < STATE_COUNT; state++)
        offer(completion, state_name(state));
    return EXIT_OK;
}

/* A usage is one or more alternatives such as "backup FILE", whose lower-case words are typed as they are. */
static int offer_operands(struct completion *completion, const char *usage, const GPtrArray *operands)
{
    int status = EXIT_OK;
    g_auto(GStrv) alternatives = g_strsplit(usage ?: "", " | ", -1);
    for (char **alternative = alternatives; *alternative; alternative++) {
        g_auto(GStrv) forms = g_strsplit(*alternative, " ", -1);
        unsigned last = g_strv_length(forms) - 1;
        bool fits =
            !operands->len || !g_ascii_islower(*forms[0]) || g_str_equal(forms[0], operands->pdata[0]);
        if (fits && (operands->len <= last || strstr(forms[last], "...")))
            status |= offer_values(completion, forms[MIN(operands->len, last)]);
    }
    return status;
}

/* `words` are the finished ones after the command's name. */
static int complete_arguments(struct completion *completion, const struct command *command, char **words)
{
    g_autoptr(GPtrArray) operands = g_ptr_array_new();
    for (; *words; words++) {
        const struct command_option *option = command_find_option(command, *words);
        const char *equals = strchr(*words, '=');
        if (**words != '-')
            g_ptr_array_add(operands, *words);
        if (!option || !option->value)
            continue;
        const char *value = equals ? equals + 1 : *++words;
        if (!value)
            return offer_values(completion, option->value);
        if (g_str_equal(option->name, "url"))
            completion->url = value;
    }

    const struct command_option *option = command_find_option(command, completion->typed);
    if (option && option->value && strchr(completion->typed, '=')) {
        completion->typed = strchr(completion->typed, '=') + 1;
        return offer_values(completion, option->value);
    }
    if (*completion->typed != '-' && command->usage)
        return offer_operands(completion, command->usage, operands);
    for (int i = 0; (option = command_option(command, i)); i++) {
        g_autofree char *form = g_strconcat("--", option->name, NULL);
        offer(completion, form);
    }
    return EXIT_OK;
}

static int run_completion(const struct invocation *invocation)
{
    if (!option_given(invocation, "line")) {
        fputs(script, stdout);
        return EXIT_OK;
    }
    /* One more letter makes sure that there is a last word, even if none of it is typed yet. */
    g_autofree char *line = g_strconcat(option_value(invocation, "line"), "x", NULL);
    g_auto(GStrv) words = NULL;
    int count;
    if (!g_shell_parse_argv(line, &count, &words, NULL) || count < 2 ||
        !g_str_has_suffix(words[count - 1], "x"))
        return EXIT_OK;
    g_autofree char *typed = g_steal_pointer(&words[count - 1]);
    typed[strlen(typed) - 1] = '\0';

    struct completion completion = {typed, option_value(invocation, "word") ?: typed, NULL};
    const struct command *command = count > 2 ? command_find(words[1]) : NULL;
    if (command)
        return complete_arguments(&completion, command, words + 2);
    if (count == 2 || (count == 3 && g_str_equal(words[1], "help")))
        for (command = command_first(); command; command = command->next)
            offer(&completion, command->name);
    return EXIT_OK;
}

COMMAND(completion, .summary = "Print the script that gives bash completion",
        .description = "It completes commands, options and states, and asks the running daemon for\n"
                       "types, executors and recent ids. Installing taskd puts it where bash finds it.",
        .examples = "source <(taskd completion)",
        .options = OPTIONS({"line", "TEXT", "For the script: list what could end this line"},
                           {"word", "TEXT", "For the script: the part that bash will replace"}),
        .run = run_completion)
