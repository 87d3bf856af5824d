/* One line of a crontab, read by the rules of Debian's cron. */
#pragma once

#include "base/base.h"

enum crontab_line_kind { CRONTAB_BLANK, CRONTAB_COMMENT, CRONTAB_VARIABLE, CRONTAB_JOB };

struct crontab_line {
    enum crontab_line_kind kind;
    char *name;  /* a variable's */
    char *value; /* a variable's, without its quotes */
    char *times; /* a job's five fields, or its @ form; not checked */
    char *rest;  /* what follows them: perhaps a user, then the command */
};

bool crontab_line_parse(const char *text, struct crontab_line *line, GError **error);
void crontab_line_clear(struct crontab_line *line);

/* Returns the first word, and moves `at` to the next. */
char *crontab_take_word(const char **at);
/* Returns what the shell gets. `input` becomes what follows the first %, or NULL. */
char *crontab_split_command(const char *text, char **input);
