#include "schedule/trigger.h"

#include "base/clock.h"

#define TICKS_COUNTED_MAX 20000
/* Keeps times from before the machine booted positive. */
#define STEADY_ORIGIN_MS (INT64_C(1) << 48)

uint64_t trigger_fingerprint(const struct schedule_settings *settings)
{
    g_autofree char *text =
        g_strdup_printf("%s|%s|%" G_GINT64_FORMAT "|%" G_GINT64_FORMAT, settings->expression ?: "",
                        settings->zone ?: "", settings->fixed_rate_ms, settings->fixed_delay_ms);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    digest[12] = '\0';
    return g_ascii_strtoull(digest, NULL, 16) + 1;
}

int64_t trigger_now(const struct schedule_settings *settings)
{
    return settings->cron ? clock_wall_ms() : STEADY_ORIGIN_MS + clock_steady_us() / 1000;
}

int64_t trigger_to_wall(const struct schedule_settings *settings, int64_t time)
{
    return settings->cron ? time : time - trigger_now(settings) + clock_wall_ms();
}

int64_t trigger_from_wall(const struct schedule_settings *settings, int64_t wall_ms, int64_t latest)
{
    if (settings->cron)
        return wall_ms;
    int64_t time = wall_ms - clock_wall_ms() + trigger_now(settings);
    return MIN(time, latest);
}

int64_t trigger_following(const struct schedule_settings *settings, int64_t time)
{
    return settings->cron ? cron_next(settings->cron, time)
                          : time + (settings->fixed_rate_ms ?: settings->fixed_delay_ms);
}

int64_t trigger_latest_due(const struct schedule_settings *settings, int64_t first, int64_t now,
                           uint64_t *passed)
{
    *passed = settings->fixed_rate_ms ? (now - first) / settings->fixed_rate_ms : 0;
    if (!settings->cron)
        return first + (int64_t)*passed * settings->fixed_rate_ms;
    for (int64_t next; (next = cron_next(settings->cron, first)) >= 0 && next <= now; first = next)
        if (++*passed == TICKS_COUNTED_MAX)
            return now;
    return first;
}
