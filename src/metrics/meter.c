#include "metrics/meter.h"

#include <math.h>

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

char *meter_format_number(double value, char text[METER_NUMBER_SIZE])
{
    if (value != trunc(value) || fabs(value) > 1e18)
        return g_ascii_formatd(text, METER_NUMBER_SIZE, "%.15g", value);
    g_snprintf(text, METER_NUMBER_SIZE, "%" G_GINT64_FORMAT ".0", (int64_t)value);
    return text;
}

static char *family_name(const struct meter *meter)
{
    bool needs_unit = meter->unit && !g_str_has_suffix(meter->name, meter->unit);
    char *name = needs_unit ? g_strconcat(meter->name, "_", meter->unit, NULL) : g_strdup(meter->name);
    return g_strcanon(name, NAME_CHARACTERS, '_');
}

static void append_label(GString *out, const struct tag *tag)
{
    if (out->len)
        g_string_append_c(out, ',');
    if (g_ascii_isdigit(tag->key[0]))
        g_string_append(out, "m_");
    size_t start = out->len;
    g_string_append(out, tag->key);
    g_strcanon(out->str + start, NAME_CHARACTERS, '_');
    g_string_append(out, "=\"");
    for (const char *c = tag->value; *c; c++) {
        if (*c == '\\' || *c == '"' || *c == '\n')
            g_string_append_c(out, '\\');
        g_string_append_c(out, *c == '\n' ? 'n' : *c);
    }
    g_string_append_c(out, '"');
}

static void set_labels(GString *labels, const struct series *series)
{
    g_string_truncate(labels, 0);
    for (const struct tag *tag = series->tags; tag->key; tag++)
        append_label(labels, tag);
}

static void append_header(GString *out, const char *name, const char *suffix, const char *type,
                          const struct meter *meter)
{
    g_string_append_printf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", name, suffix, meter->description, name,
                           suffix, type);
}

static void append_sample(GString *out, const char *name, const char *suffix, const GString *labels,
                          const char *value)
{
    g_string_append(out, name);
    g_string_append(out, suffix);
    if (labels->len) {
        g_string_append_c(out, '{');
        g_string_append(out, labels->str);
        g_string_append_c(out, '}');
    }
    g_string_append_c(out, ' ');
    g_string_append(out, value);
    g_string_append_c(out, '\n');
}

static char *format_count(uint64_t count, char text[METER_NUMBER_SIZE])
{
    g_snprintf(text, METER_NUMBER_SIZE, "%" G_GUINT64_FORMAT, count);
    return text;
}

static void append_histogram(GString *out, const char *name, GString *labels,
                             const struct timer_reading *timer)
{
    char text[METER_NUMBER_SIZE];
    uint64_t count = 0;
    size_t own_labels = labels->len;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        const char *bound =
            i < HISTOGRAM_BOUNDS ? meter_format_number((double)histogram_bounds_us[i] / 1e6, text) : "+Inf";
        append_label(labels, &(struct tag){"le", bound});
        count += timer->buckets[i];
        append_sample(out, name, "_bucket", labels, format_count(count, text));
        g_string_truncate(labels, own_labels);
    }
    append_sample(out, name, "_count", labels, format_count(timer->count, text));
    append_sample(out, name, "_sum", labels, meter_format_number((double)timer->total_us / 1e6, text));
}

void prometheus_append(GString *out, enum exposition format, const struct meter *meter, const GArray *series)
{
    static const char *const types[] = {
        [METER_GAUGE] = "gauge", [METER_COUNTER] = "counter", [METER_TIMER] = "histogram"};
    if (!series->len)
        return;
    g_autofree char *name = family_name(meter);
    g_autoptr(GString) labels = g_string_new(NULL);
    const char *suffix = meter->kind == METER_COUNTER ? "_total" : "";
    char text[METER_NUMBER_SIZE];

    append_header(out, name, format == EXPOSITION_OPENMETRICS ? "" : suffix, types[meter->kind], meter);
    if (meter->kind == METER_TIMER) {
        for (guint i = 0; i < series->len; i++) {
            set_labels(labels, series_at(series, i));
            append_histogram(out, name, labels, series_at(series, i)->timer);
        }
        suffix = "_max";
        append_header(out, name, suffix, "gauge", meter);
    }
    for (guint i = 0; i < series->len; i++) {
        set_labels(labels, series_at(series, i));
        append_sample(out, name, suffix, labels, meter_format_number(series_at(series, i)->value, text));
    }
}
