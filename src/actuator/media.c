#include "actuator/media.h"

#include <string.h>

/* How closely a range such as "text/plain" names an offer: 0 not at all, 3 exactly. */
static int closeness(const char *range, const char *offer)
{
    size_t length = strcspn(range, "; \t");
    size_t type_length = strcspn(offer, "/") + 1;
    if (length == strcspn(offer, ";") && g_ascii_strncasecmp(range, offer, length) == 0)
        return 3;
    if (length && range[length - 1] == '*' && length == type_length + 1 &&
        g_ascii_strncasecmp(range, offer, type_length) == 0)
        return 2;
    return length && length <= 3 && strncmp(range, "*/*", length) == 0;
}

static double quality(const char *range)
{
    for (const char *parameter = range; (parameter = strchr(parameter, ';'));) {
        parameter += 1 + strspn(parameter + 1, " \t");
        if (g_ascii_strncasecmp(parameter, "q=", 2) == 0)
            return g_ascii_strtod(parameter + 2, NULL);
    }
    return 1;
}

struct preference {
    double quality;
    int closeness;
    int position;
};

static bool is_preferred(struct preference a, struct preference b)
{
    if (a.quality != b.quality)
        return a.quality > b.quality;
    return a.closeness != b.closeness ? a.closeness > b.closeness : a.position < b.position;
}

/* The closest range speaks for an offer, so that a q of 0 can make an exception to a wildcard. */
static struct preference preference_for(char **ranges, const char *offer)
{
    struct preference best = {0};
    for (int i = 0; ranges[i]; i++) {
        struct preference found = {quality(ranges[i]), closeness(g_strchug(ranges[i]), offer), i};
        if (found.closeness > best.closeness ||
            (found.closeness && found.closeness == best.closeness && found.quality > best.quality))
            best = found;
    }
    return best;
}

const char *media_choose(const char *accept, const char *offers)
{
    g_auto(GStrv) ranges = g_strsplit(accept && *accept ? accept : "*/*", ",", -1);
    g_auto(GStrv) offered = g_strsplit(offers, " ", -1);
    struct preference best = {0};
    const char *chosen = NULL;
    for (char **offer = offered; *offer; offer++) {
        struct preference preference = preference_for(ranges, *offer);
        if (preference.quality > 0 && is_preferred(preference, best)) {
            best = preference;
            chosen = *offer;
        }
    }
    return g_intern_string(chosen);
}
