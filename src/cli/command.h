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
 * commas or by newlines. An INSTANT may be a local time, and is handed on with an offset.
 * Completion knows the values TYPE, EXECUTOR, STATE, ID and FILE, here and in `usage`.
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
    char **settings;       /* `--config=PATH` and `--key=value`, for config_load; ends with NULL */
    GHashTable *options;   /* see option_value */
    bool json;             /* --json was given */
    struct client *daemon; /* NULL unless the command is a client */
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
    const struct command_option *options;  /* may be NULL */
    bool is_client;                        /* talks to a running daemon, and accepts --url and --json */
    bool takes_settings;                   /* accepts --config and any --key=value */
    int (*run)(const struct invocation *); /* returns an exit status */
    struct command *next;                  /* in order of name */
};

#define COMMAND(word, ...) COMMAND_NAMED(word, #word, __VA_ARGS__)
/* For a name that is no C identifier. */
#define COMMAND_NAMED(word, text, ...)                                   \
    static struct command declared_##word = {.name = text, __VA_ARGS__}; \
    __attribute__((constructor)) static void register_##word(void)       \
    {                                                                    \
        command_register(&declared_##word);                              \
    }

void command_register(struct command *command);
const struct command *command_first(void);
/* NULL if there is none. */
const struct command *command_find(const char *name);
/* Its own, a client's, then --config and --help; NULL past the last. */
const struct command_option *command_option(const struct command *command, int index);
/* The option that "--name" or "--name=value" names, or NULL. */
const struct command_option *command_find_option(const struct command *command, const char *word);

/* Checks `arguments` (those after the command's name), runs the command and returns its exit status. */
int command_run(const struct command *command, char **arguments);

/* NULL if the option was not given; "" for a flag that was. */
const char *option_value(const struct invocation *invocation, const char *name);
bool option_given(const struct invocation *invocation, const char *name);
/* Leaves *ms as it is if the option was not given. False once it has said what is wrong with the value. */
bool option_duration(const struct invocation *invocation, const char *name, int64_t *ms);

/* Prints "taskd: MESSAGE" on standard error, with control characters other than newlines escaped. */
int command_fail(enum exit_status status, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* The same, with the command's usage line. Returns EXIT_USAGE. */
#define command_misused(command, ...) (command_fail(EXIT_USAGE, __VA_ARGS__), command_print_usage(command))
int command_print_usage(const struct command *command);
