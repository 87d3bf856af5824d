/* The endpoints metrics and prometheus. */
#include "actuator/endpoints.h"

#include <string.h>

#include "actuator/meters.h"
#include "metrics/meter.h"

static cJSON *executor_values(const struct scrape *scrape)
{
    cJSON *executors = cJSON_CreateObject();
    const GArray *pools = scrape->series[METER_ACTIVE];
    for (guint i = 0; i < pools->len; i++) {
        cJSON *values = cJSON_AddObjectToObject(executors, series_at(pools, i)->tags[0].value);
        for (size_t id = 0; id < METER_COUNT; id++)
            if (meters[id].kind != METER_TIMER && g_str_has_prefix(meters[id].name, "executor."))
                cJSON_AddNumberToObject(values, meters[id].name, series_at(scrape->series[id], i)->value);
    }
    return executors;
}

static GString *write_metrics(const struct report *report)
{
    struct scrape *scrape = report->input;
    cJSON *json = cJSON_CreateObject();
    cJSON *names = cJSON_AddArrayToObject(json, "names");
    for (size_t id = 0; id < METER_COUNT; id++)
        if (scrape->series[id]->len)
            cJSON_AddItemToArray(names, cJSON_CreateString(meters[id].name));
    cJSON_AddItemToObject(json, "executors", executor_values(scrape));
    scrape_free(scrape);
    return json_print(json);
}

void get_metrics(struct http_request *request)
{
    reply_report(request, (struct report){write_metrics, .input = scrape_take()});
}

/* Each "key:value". As in Spring, a lone parameter is split at commas and repeated ones are not. */
static char **read_filters(const struct http_request *request)
{
    const char *filter = http_option(request, "tag");
    if (filter && !http_option_nth(request, "tag", 1))
        return g_strsplit(filter, ",", -1);
    g_autoptr(GStrvBuilder) filters = g_strv_builder_new();
    for (size_t i = 0; (filter = http_option_nth(request, "tag", i)); i++)
        g_strv_builder_add(filters, filter);
    return g_strv_builder_end(filters);
}

/* The value that `filter` asks of this tag, or NULL if it is about another. */
static const char *wanted_value(const char *filter, const struct tag *tag)
{
    size_t length = strcspn(filter, ":");
    return strlen(tag->key) == length && strncmp(filter, tag->key, length) == 0 ? filter + length + 1 : NULL;
}

static bool matches(const struct series *series, char **filters)
{
    for (; *filters; filters++) {
        const struct tag *tag = series->tags;
        while (tag->key && g_strcmp0(wanted_value(*filters, tag), tag->value) != 0)
            tag++;
        if (!tag->key)
            return false;
    }
    return true;
}

static bool is_filtered_on(const struct tag *tag, char **filters)
{
    for (; *filters; filters++)
        if (wanted_value(*filters, tag))
            return true;
    return false;
}

/* All series of a meter have the same keys in the same order. */
static void add_available_tags(cJSON *json, const GArray *series, char **filters)
{
    cJSON *available = cJSON_AddArrayToObject(json, "availableTags");
    const struct tag *tags = series_at(series, 0)->tags;
    for (size_t position = 0; tags[position].key; position++) {
        if (is_filtered_on(&tags[position], filters))
            continue;
        cJSON *entry = json_append_object(available);
        json_add_text(entry, "tag", tags[position].key);
        cJSON *values = cJSON_AddArrayToObject(entry, "values");
        g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
        for (guint i = 0; i < series->len; i++) {
            const char *value = series_at(series, i)->tags[position].value;
            if (g_hash_table_add(seen, (char *)value))
                cJSON_AddItemToArray(values, cJSON_CreateString(value));
        }
    }
}

static void add_measurement(cJSON *measurements, const char *statistic, double value)
{
    char text[METER_NUMBER_SIZE];
    cJSON *measurement = json_append_object(measurements);
    json_add_text(measurement, "statistic", statistic);
    cJSON_AddRawToObject(measurement, "value", meter_format_number(value, text));
}

static void add_measurements(cJSON *json, const struct meter *meter, const GArray *series)
{
    double sum = 0;
    double total_us = 0;
    double max = 0;
    for (guint i = 0; i < series->len; i++) {
        const struct series *one = series_at(series, i);
        sum += one->timer ? (double)one->timer->count : one->value;
        total_us += one->timer ? (double)one->timer->total_us : 0;
        max = MAX(max, one->value);
    }
    cJSON *measurements = cJSON_AddArrayToObject(json, "measurements");
    add_measurement(measurements, meter->kind == METER_GAUGE ? "VALUE" : "COUNT", sum);
    if (meter->kind == METER_TIMER) {
        add_measurement(measurements, "TOTAL_TIME", total_us / 1e6);
        add_measurement(measurements, "MAX", max);
    }
}

/* NULL if no series matches. */
static cJSON *describe_meter(const struct meter *meter, const GArray *all, char **filters)
{
    g_autoptr(GArray) series = g_array_new(false, false, sizeof(struct series));
    for (guint i = 0; i < all->len; i++)
        if (matches(series_at(all, i), filters))
            g_array_append_vals(series, series_at(all, i), 1);
    if (!series->len)
        return NULL;

    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", meter->name);
    json_add_text(json, "description", meter->description);
    json_add_text(json, "baseUnit", meter->unit);
    add_measurements(json, meter, series);
    add_available_tags(json, series, filters);
    return json;
}

void get_metric(struct http_request *request)
{
    g_auto(GStrv) filters = read_filters(request);
    for (char **filter = filters; *filter; filter++) {
        if (!strchr(*filter, ':')) {
            http_reply_problem(request, 400, "The tag \"%s\" has no colon; write it as KEY:VALUE.", *filter);
            return;
        }
    }

    struct scrape *scrape = scrape_take();
    cJSON *json = NULL;
    for (size_t id = 0; id < METER_COUNT; id++)
        if (strcmp(meters[id].name, http_path_part(request, 0)) == 0)
            json = describe_meter(&meters[id], scrape->series[id], filters);
    scrape_free(scrape);
    if (json)
        reply_json(request, 200, json);
    else
        http_reply_empty(request, 404);
}

static GString *write_prometheus(const struct report *report)
{
    struct scrape *scrape = report->input;
    enum exposition format =
        g_str_equal(report->media, MEDIA_OPENMETRICS) ? EXPOSITION_OPENMETRICS : EXPOSITION_TEXT;
    GString *text = g_string_new(NULL);
    for (size_t id = 0; id < METER_COUNT; id++)
        prometheus_append(text, format, &meters[id], scrape->series[id]);
    scrape_free(scrape);
    return g_string_append(text, format == EXPOSITION_OPENMETRICS ? "# EOF\n" : "");
}

void get_prometheus(struct http_request *request)
{
    reply_report(request, (struct report){write_prometheus, .input = scrape_take()});
}
