#include "config/draft.h"

#include <sched.h>
#include <string.h>

/* The two numbers at the start of a file; one that is missing, or "max", is 0. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    char *rest = "";
    *first = g_file_get_contents(path, &text, NULL, NULL) ? g_ascii_strtoll(text, &rest, 10) : 0;
    *second = g_ascii_strtoll(rest, NULL, 10);
}

static int64_t quota_of(const char *folder)
{
    int64_t quota, period, unused;
    read_numbers(folder, "cpu.max", &quota, &period);
    if (quota <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    }
    return quota > 0 && period > 0 ? (quota + period - 1) / period : G_MAXINT;
}

int count_cores(void)
{
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : (int)g_get_num_processors();

    g_autofree char *memberships = NULL;
    g_file_get_contents("/proc/self/cgroup", &memberships, NULL, NULL);
    g_auto(GStrv) lines = g_strsplit(memberships ? memberships : "", "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, ":", 3);
        if (g_strv_length(parts) < 3 || (*parts[1] && !strstr(parts[1], "cpu")))
            continue;
        /* A quota on any group above ours binds us too. */
        for (char *end = strchr(parts[2], '\0'); end; end = strrchr(parts[2], '/')) {
            *end = '\0';
            g_autofree char *folder = g_build_filename("/sys/fs/cgroup", parts[1], parts[2], NULL);
            int64_t quota = quota_of(folder);
            cores = MIN(cores, quota);
        }
    }
    return (int)cores;
}
