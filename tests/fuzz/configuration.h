/* Takes text through all of a load but for the steps that open other files. */
#pragma once

#include "config/draft.h"

typedef void text_reader(struct reading *, const char *, const char *, GPtrArray *);

/* `inspect` sees the outcome before it is freed, and may be NULL. */
static inline void load_text(text_reader *read, const char *text, void (*inspect)(const struct draft *))
{
    struct reading reading = {.config = config_new()};
    if (g_utf8_validate(text, -1, NULL))
        read(&reading, "input", text, reading.config->sources);
    g_ptr_array_unref(profiles_choose(&reading));
    for (unsigned i = 0; i < reading.config->sources->len; i++)
        profiles_activate(&reading, reading.config->sources->pdata[i], reading.config->profiles);

    struct draft draft = {&reading, settings_new(), .root = bind_properties(&reading)};
    draft_fill(&draft);
    draft_complete_types(&draft);
    draft_complete_executors(&draft);
    if (!reading.config->errors->len)
        draft_list_values(&draft);
    if (inspect)
        inspect(&draft);
    binding_free(draft.root);
    settings_unref(draft.settings);
    config_unref(reading.config);
}
