#include "plugin/report.h"

#include "host/runtime/module.h"

char *report_parse(const char *packet, size_t size, struct report_header *header)
{
    if (size < sizeof *header || size > sizeof *header + REPORT_TEXT_MOST)
        return NULL;
    memcpy(header, packet, sizeof *header);
    if (header->kind < REPORT_READY || header->kind > REPORT_NO_TWIN)
        return NULL;
    enum { ERRNO_MOST = 4095 };
    if (header->error_number < (header->kind == REPORT_NO_TWIN) || header->error_number > ERRNO_MOST)
        return NULL;
    return g_utf8_make_valid(packet + sizeof *header, size - sizeof *header);
}

char **report_parse_handlers(const char *text)
{
    if (!g_str_has_suffix(text, "\n"))
        return NULL;
    g_autofree char *list = g_strndup(text, strlen(text) - 1);
    g_auto(GStrv) names = g_strsplit(list, "\n", HANDLERS_MOST);
    for (char **name = names; *name; name++)
        if (!handler_name_is_valid(*name) || g_strv_contains((const char *const *)name + 1, *name))
            return NULL;
    return names[0] ? g_steal_pointer(&names) : NULL;
}
