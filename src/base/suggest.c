#include "base/suggest.h"

#define WORD_MAX 128

/* Letters added, dropped, changed or swapped with a neighbour. Only the last three rows are needed. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][WORD_MAX + 1] = {0};
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            bool differs = g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]);
            size_t gap = MIN(above[j], row[j - 1]) + 1;
            row[j] = MIN(gap, above[j - 1] + differs);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_offer(struct suggestion *suggestion, const char *known)
{
    size_t typed_length = strlen(suggestion->typed), known_length = strlen(known);
    size_t longer = MAX(typed_length, known_length);
    bool abbreviates = typed_length >= 3 && g_str_has_prefix(known, suggestion->typed);
    size_t farthest = abbreviates ? longer : longer / 3;
    if (longer > WORD_MAX || longer - MIN(typed_length, known_length) > farthest)
        return;
    size_t distance = edit_distance(suggestion->typed, typed_length, known, known_length);
    if (distance <= farthest && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}
