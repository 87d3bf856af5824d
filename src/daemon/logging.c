#include "daemon/logging.h"

#include "base/log.h"

static const struct settings *applied;

static enum log_level level_in(const struct settings *settings, const char *logger)
{
    enum log_level level = LEVEL_INHERIT;
    for (unsigned i = 0; settings && i < settings->log_levels->len; i++) {
        const struct setting *setting = &g_array_index(settings->log_levels, struct setting, i);
        if (g_str_equal(setting->name, logger))
            log_level_parse(setting->value, &level);
    }
    return level;
}

static void update_loggers_of(const struct settings *source, const struct settings *next)
{
    for (unsigned i = 0; source && i < source->log_levels->len; i++) {
        const char *logger = g_array_index(source->log_levels, struct setting, i).name;
        if (level_in(applied, logger) != level_in(next, logger))
            log_set_level(logger, level_in(next, logger));
    }
}

void logging_configure(const struct settings *settings)
{
    log_set_format(settings->log_format, settings->application_name);
    update_loggers_of(applied, settings);
    update_loggers_of(settings, settings);
    logging_close();
    applied = settings_ref(settings);
}

void logging_close(void)
{
    g_clear_pointer(&applied, settings_unref);
}
