/* The input is an expression. Its hash picks the zone and where to start. */
#include "cron/cron.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    static const char *const zones[] = {"UTC", "America/Havana", "Australia/Lord_Howe", "Pacific/Apia"};
    g_autofree char *text = g_strndup(data, size);
    unsigned hash = g_str_hash(text);
    struct cron *cron = cron_new(text, zones[hash % G_N_ELEMENTS(zones)], NULL);
    int64_t at = (int64_t)hash * 1000;
    for (int i = 0; cron && i < 3; i++) {
        int64_t next = cron_next(cron, at);
        INVARIANT(next > at && cron_next(cron, next - 1) == next);
        at = next;
    }
    cron_free(cron);
    return 0;
}
