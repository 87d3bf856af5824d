#include "base/clock.h"

#include <string.h>
#include <time.h>

#include "base/error.h"

#define SECOND_TEXT_LENGTH (sizeof "2027-01-02T10:00:00" - 1)

char *instant_format(int64_t wall_ms, char text[INSTANT_TEXT_SIZE])
{
    /* Every answer to a submission holds an instant, nearly always in the same second as the last. */
    static _Thread_local time_t known_second = -1;
    static _Thread_local char known_text[SECOND_TEXT_LENGTH + 1];

    time_t second = wall_ms / 1000;
    int ms = (int)(wall_ms % 1000);
    if (second != known_second) {
        struct tm parts;
        strftime(known_text, sizeof known_text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&second, &parts));
        known_second = second;
    }
    const char fraction[] = {
        '.', (char)('0' + ms / 100), (char)('0' + ms / 10 % 10), (char)('0' + ms % 10), 'Z', 0};
    memcpy(text, known_text, SECOND_TEXT_LENGTH);
    memcpy(text + SECOND_TEXT_LENGTH, fraction, sizeof fraction);
    return text;
}

bool instant_parse(const char *text, int64_t *wall_ms, GError **error)
{
    g_autoptr(GDateTime) instant = g_date_time_new_from_iso8601(text, NULL);
    if (!instant || g_date_time_to_unix(instant) < 0)
        return error_set(error, ERROR_INVALID,
                         "not an instant since 1970; write it with an offset, as in 2027-01-02T10:00:00Z");
    *wall_ms = g_date_time_to_unix(instant) * 1000 + g_date_time_get_microsecond(instant) / 1000;
    return true;
}
