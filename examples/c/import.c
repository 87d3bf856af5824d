/*
 * `import`: adds the numbers in the file that the payload names, one a line, to the ledger in
 * settings.ledger. After a crash, a time-out or a bad line that has been mended, it goes on from its last
 * checkpoint. Submit it with the ledger's name as its key, under `key-on-failure: hold`, so that imports
 * never interleave.
 */
#include <taskd/plugin.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINES_PER_CHECKPOINT 1000

/* The ledger is flushed first, so a checkpoint never claims more than is there. */
static int save(taskd_task *task, long lines, FILE *input, FILE *ledger)
{
    if (fflush(ledger) != 0 || fsync(fileno(ledger)) != 0)
        return taskd_fail(task, "cannot write the ledger: %s", strerror(errno));
    char text[80];
    int size = snprintf(text, sizeof text, "%ld %ld %ld", lines, ftell(input), ftell(ledger));
    return taskd_checkpoint(task, "position", text, (size_t)size);
}

/* What came after the checkpoint is done again, so it is cut off the ledger. */
static int resume(taskd_task *task, long *lines, FILE *input, FILE *ledger)
{
    const char *saved;
    int status = taskd_recall(task, "position", &saved, NULL);
    if (status != TASKD_OK)
        return status;
    if (!saved) {
        fseek(ledger, 0, SEEK_END);
        return save(task, 0, input, ledger);
    }
    char *rest;
    *lines = strtol(saved, &rest, 10);
    long input_at = strtol(rest, &rest, 10), ledger_at = strtol(rest, NULL, 10);
    taskd_log(task, "resuming after line %ld", *lines);
    if (fseek(input, input_at, SEEK_SET) != 0 || ftruncate(fileno(ledger), ledger_at) != 0 ||
        fseek(ledger, 0, SEEK_END) != 0)
        return taskd_fail(task, "cannot resume: %s", strerror(errno));
    return TASKD_OK;
}

static int copy_lines(taskd_task *task, FILE *input, FILE *ledger)
{
    long lines = 0;
    int status = resume(task, &lines, input, ledger);
    for (char line[64], *end; status == TASKD_OK && fgets(line, sizeof line, input);) {
        long amount = strtol(line, &end, 10);
        if (end == line || (*end != '\n' && (*end || !feof(input))))
            return taskd_give_up(task, "line %ld is no number", lines + 1);
        fprintf(ledger, "%ld\n", amount);
        if (++lines % LINES_PER_CHECKPOINT == 0)
            status = taskd_cancelled(task) ? taskd_fail(task, "stopped") : save(task, lines, input, ledger);
    }
    if (status == TASKD_OK)
        status = ferror(input) ? taskd_fail(task, "cannot read the input") : save(task, lines, input, ledger);
    char count[32];
    return status == TASKD_OK ? taskd_write(task, count, (size_t)sprintf(count, "%ld", lines)) : status;
}

static int import_file(taskd_task *task)
{
    const char *path = taskd_setting(task, "ledger");
    if (!path)
        return taskd_give_up(task, "settings.ledger must name a file");
    FILE *input = fopen(taskd_payload(task, NULL), "r");
    FILE *ledger = input ? fopen(path, "a") : NULL;
    int status =
        ledger ? copy_lines(task, input, ledger)
               : taskd_fail(task, "cannot open the %s: %s", input ? "ledger" : "input", strerror(errno));
    if (ledger)
        fclose(ledger);
    if (input)
        fclose(input);
    return status;
}

TASKD_PLUGIN(plugin)
{
    return taskd_register(plugin, "import", import_file);
}
