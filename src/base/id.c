#include "base/id.h"

#include <string.h>

#include "base/clock.h"

static const char digits[] = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";

static unsigned this_node;
static uint64_t next_tick = 1;
static int64_t lead_ms;

static void note_lead(int64_t now)
{
    lead_ms = MAX(lead_ms, id_instant(next_tick << ID_NODE_BITS) - now);
}

void id_start(unsigned node, uint64_t floor)
{
    this_node = node;
    next_tick = MAX(next_tick, (floor >> ID_NODE_BITS) + 1);
    note_lead(clock_wall_ms());
}

uint64_t id_take(size_t count)
{
    int64_t now = clock_wall_ms();
    uint64_t by_clock = (uint64_t)MAX(now - ID_EPOCH_MS, 0) << ID_COUNTER_BITS;
    uint64_t tick = MAX(next_tick, by_clock);
    next_tick = tick + count;
    note_lead(now);
    return tick << ID_NODE_BITS | this_node;
}

int64_t id_lead_ms(void)
{
    return lead_ms;
}

char *id_format(uint64_t id, char text[ID_TEXT_SIZE])
{
    text[ID_TEXT_SIZE - 1] = '\0';
    for (int i = ID_TEXT_SIZE - 2; i >= 0; i--, id >>= 5)
        text[i] = digits[id & 31];
    return text;
}

uint64_t id_parse(const char *text)
{
    if (strlen(text) != ID_TEXT_SIZE - 1 || text[0] > '7')
        return 0;
    uint64_t id = 0;
    for (; *text; text++) {
        const char *digit = strchr(digits, g_ascii_toupper(*text));
        if (!digit)
            return 0;
        id = id << 5 | (uint64_t)(digit - digits);
    }
    return id >> 63 ? 0 : id;
}

int id_compare(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

int id_compare_newest_first(const void *a, const void *b)
{
    return id_compare(b, a);
}

void ids_append(GArray **ids, uint64_t id)
{
    *ids = *ids ?: g_array_new(false, false, sizeof id);
    g_array_append_val(*ids, id);
}

void ids_sort_unique(GArray *ids, GCompareFunc compare)
{
    g_array_sort(ids, compare);
    uint64_t *id = (uint64_t *)(void *)ids->data;
    unsigned kept = 0;
    for (unsigned i = 0; i < ids->len; i++)
        if (!kept || id[i] != id[kept - 1])
            id[kept++] = id[i];
    g_array_set_size(ids, kept);
}
