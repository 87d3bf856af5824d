/*
 * A command is one file in this folder. What it declares feeds the parser, --help, the manual and completion:
 *
 *   COMMAND(greet, .summary = "Say hello", .usage = "NAME", .min_operands = 1, .max_operands = 1,
 *           .options = OPTIONS({"count", "N", "How many times"}), .run = run_greet)
 */
#pragma once

#include "base/base.h"

enum exit_status {
    EXIT_OK,
    EXIT_FAILED, /* the task or request failed */
    EXIT_USAGE,  /* bad usage or configuration */
};

/*
 * An option may be repeated if its value is written "X,..." or "NAME=VALUE": the values are then joined by
 * commas or by newlines. Completion knows the values TYPE, EXECUTOR, STATE, ID and FILE, here and in `usage`.
 */
struct command_option {
    const char *name;  /* without the dashes */
    const char *value; /* what --help calls its value, such as "N"; NULL for a flag */
    const char *help;
};

#define OPTIONS(...) ((const struct command_option[]){__VA_ARGS__, {0}})

/* A command line, already checked against the command's declaration. */
struct invocation {
    const struct command *command;
    char **operands; /* ends with NULL */
    int operand_count;
    char **settings;     /* `--config=PATH` and `--key=value`, for config_load; ends with NULL */
    GHashTable *options; /* see option_value */
};

#define ANY_NUMBER G_MAXINT

struct command {
    const char *name;
    const char *summary;     /* one line, with no full stop */
    const char *usage;       /* the operands, such as "TYPE [PAYLOAD]"; may be NULL */
    const char *description; /* paragraphs, in lines of under 80 columns; may be NULL */
    const char *examples;    /* command lines, one a line; may be NULL */
    int min_operands;
    int max_operands;
    const struct command_option *options;        /* may be NULL */
    const struct command_option *shared_options; /* those of a family, such as the clients; may be NULL */
    bool takes_settings;                         /* accepts --config and any --key=value */
    int (*run)(const struct invocation *);       /* returns an exit status */
};

#define COMMAND(word, ...)                                                      \
    static const struct command declared_##word = {.name = #word, __VA_ARGS__}; \
    __attribute__((constructor)) static void register_##word(void)              \
    {                                                                           \
        command_register(&declared_##word);                                     \
    }

void command_register(const struct command *command);
/* Of struct command, in order of name. */
const GPtrArray *command_all(void);
/* NULL if there is none. */
const struct command *command_find(const char *name);
/* Of struct command_option: its own, the shared ones, then --config and --help. The caller frees it. */
GPtrArray *command_options(const struct command *command);
/* The option that "--name" or "--name=value" names, or NULL. */
const struct command_option *command_find_option(const struct command *command, const char *word);

/* Checks `arguments` (those after the command's name), runs the command and returns its exit status. */
int command_run(const struct command *command, char **arguments);

/* NULL if the option was not given; "" for a flag that was. */
const char *option_value(const struct invocation *invocation, const char *name);
bool option_given(const struct invocation *invocation, const char *name);

/* Prints "taskd: MESSAGE" on standard error, with control characters other than newlines escaped. */
int command_fail(enum exit_status status, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* The same, with the command's usage line. Returns EXIT_USAGE. */
int command_misused(const struct command *command, const char *format, ...) G_GNUC_PRINTF(2, 3);
