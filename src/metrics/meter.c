#include "metrics/meter.h"

#include <math.h>

char *meter_format_number(double value, char text[METER_NUMBER_SIZE])
{
    if (value != trunc(value) || fabs(value) > 1e18)
        return g_ascii_formatd(text, METER_NUMBER_SIZE, "%.15g", value);
    g_snprintf(text, METER_NUMBER_SIZE, "%" G_GINT64_FORMAT ".0", (int64_t)value);
    return text;
}
