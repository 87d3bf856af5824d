#include "cron/cron.h"
#include "base/clock.h"
#include "cli/command.h"

#include <stdio.h>

#define FIRINGS_MAX 1000000

static int run_cron(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    const char *from = option_value(invocation, "from");
    int64_t instant = clock_wall_ms();
    if (from && !instant_parse(from, &instant, &error))
        return command_fail(EXIT_USAGE, "--from: %s", error->message);

    const char *count_text = option_value(invocation, "count");
    guint64 count = 5;
    if (count_text && !g_ascii_string_to_unsigned(count_text, 10, 1, FIRINGS_MAX, &count, NULL))
        return command_fail(EXIT_USAGE, "--count: \"%s\" is not a number from 1 to %d", count_text,
                            FIRINGS_MAX);
    if (invocation->operand_count > 1)
        return command_misused(invocation->command,
                               "put the expression in quotes, so that the shell leaves it whole");

    struct cron *cron = cron_new(invocation->operands[0], option_value(invocation, "zone"), &error);
    if (!cron)
        return command_fail(EXIT_USAGE, "%s", error->message);
    for (; count > 0 && (instant = cron_next(cron, instant)) >= 0; count--) {
        g_autofree char *line = cron_describe_instant(cron, instant);
        puts(line);
    }
    cron_free(cron);
    return EXIT_OK;
}

COMMAND(cron, .summary = "Show when a cron expression fires", .usage = "EXPR", .min_operands = 1,
        .max_operands = ANY_NUMBER,
        .description = "Five fields mean what they mean in a crontab: minute, hour, day of the month,\n"
                       "month and day of the week. Six are Spring's, with the second first.",
        .examples = "taskd cron '30 4 1,15 * 5'\n"
                    "taskd cron '0 30 2 * * MON-FRI' --zone Europe/Berlin\n"
                    "taskd cron @monthly --from 2027-01-15T00:00:00Z --count 12",
        .options = OPTIONS({"zone", "ZONE", "A name from tzdata (default: this machine's zone)"},
                           {"from", "INSTANT", "Start after this time (default: now)"},
                           {"count", "N", "How many firings (default: 5)"}),
        .run = run_cron)
