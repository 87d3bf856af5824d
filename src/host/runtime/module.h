/* A plugin loaded into this process. This folder is linked into the host too, so it uses only libc. */
#pragma once

#include <stdbool.h>

#include <taskd/plugin.h>

#include "host/runtime/pairs.h"
#include "host/runtime/wire.h"

struct module_handler {
    char name[HANDLER_NAME_MAX + 1];
    taskd_handler run;
};

struct module {
    taskd_plugin plugin;
    void *library;
    struct pairs settings;
    struct module_handler *handlers;
    size_t handler_count;
    taskd_handler before;
    taskd_after_hook after;
    taskd_stop_hook stop;
    void *state;
    bool wants_shared_host;
    bool started;
    bool misused; /* fails the load even if the plugin ignores what it is told */
    char error[1024];
};

/* Takes a zeroed module and borrows the settings. If it fails, `error` says why, without naming the file. */
bool module_start(struct module *module, const char *path, struct pairs settings);
/* Runs the stop hook if the plugin started. The code stays loaded. */
void module_stop(struct module *module);
/* The text of REPORT_READY, from malloc. */
char *module_list_handlers(const struct module *module);

bool handler_name_is_valid(const char *name);
