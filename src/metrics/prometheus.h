/* Prometheus's text formats, with the names that Micrometer gives. */
#pragma once

#include "metrics/meter.h"

enum exposition { EXPOSITION_TEXT, EXPOSITION_OPENMETRICS };

/* Writes nothing for a meter without series. `series` holds struct series. */
void prometheus_append(GString *out, enum exposition format, const struct meter *meter, const GArray *series,
                       int64_t now_us);
void prometheus_finish(GString *out, enum exposition format);
