#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/runtime/api.h"

TASKD_PRINTF(2) static bool refuse(struct module *module, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    api_plugin_vfail(&module->plugin, format, arguments);
    va_end(arguments);
    module->misused = true;
    return false;
}

bool handler_name_is_valid(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return length > 0 && length <= HANDLER_NAME_MAX && name[length] == '\0';
}

static bool add_handler(struct module *module, const char *name, taskd_handler handler)
{
    if (!name || !handler)
        return refuse(module, "it gave taskd_register a NULL name or handler");
    if (!handler_name_is_valid(name))
        return refuse(
            module, "it registers \"%.100s\"; a handler's name has 1 to %d letters, digits, '.', '_' or '-'",
            name, HANDLER_NAME_MAX);
    for (size_t i = 0; i < module->handler_count; i++)
        if (strcmp(module->handlers[i].name, name) == 0)
            return refuse(module, "it registers the handler %s twice; rename one", name);
    if (module->handler_count == HANDLERS_MAX)
        return refuse(module, "it registers more than %d handlers; split it", HANDLERS_MAX);
    struct module_handler *grown = reallocarray(module->handlers, module->handler_count + 1, sizeof *grown);
    if (!grown)
        return refuse(module, "no memory is left for its handlers");
    module->handlers = grown;
    struct module_handler *added = &grown[module->handler_count++];
    snprintf(added->name, sizeof added->name, "%s", name);
    added->run = handler;
    return true;
}

int api_register(taskd_plugin *plugin, const char *name, taskd_handler handler)
{
    struct module *module = module_of(plugin);
    return !module->started && add_handler(module, name, handler) ? TASKD_OK : TASKD_FAILED;
}

void api_set_isolation(taskd_plugin *plugin, int isolation)
{
    struct module *module = module_of(plugin);
    if (module->started)
        return;
    if (isolation != TASKD_ISOLATION_WORKER && isolation != TASKD_ISOLATION_PLUGIN)
        refuse(module,
               "it gave taskd_set_isolation %d; give TASKD_ISOLATION_WORKER or TASKD_ISOLATION_PLUGIN",
               isolation);
    module->wants_shared_host = isolation == TASKD_ISOLATION_PLUGIN;
}

int api_plugin_vfail(taskd_plugin *plugin, const char *format, va_list arguments)
{
    struct module *module = module_of(plugin);
    if (!module->misused)
        vsnprintf(module->error, sizeof module->error, format, arguments);
    return TASKD_FAILED;
}

/* The loader's words for a missing library read as if the plugin itself were absent. */
static bool explain_dlerror(struct module *module, const char *path)
{
    const char *cause = dlerror();
    size_t length = strlen(path);
    if (strncmp(cause, path, length) == 0 && cause[length] == ':')
        cause += length + 2;
    const char *missing = strstr(cause, ": cannot open shared object file: No such");
    if (missing)
        return refuse(module,
                      "it needs the library %.*s, which was not found; install that, or link the plugin with "
                      "-Wl,-rpath,FOLDER",
                      (int)(missing - cause), cause);
    if (strstr(cause, "undefined symbol"))
        return refuse(module, "%s; link the plugin with the library that defines it", cause);
    if (strstr(cause, "failed to map segment"))
        return refuse(module, "%s; is %s on a file system mounted noexec?", cause, path);
    return refuse(module, "%s", cause);
}

bool module_start(struct module *module, const char *path, struct pairs settings)
{
    module->plugin.api = &runtime_api;
    module->settings = settings;
    module->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module->library)
        return explain_dlerror(module, path);

    uint32_t (*version)(void) = dlsym(module->library, "taskd_plugin_version");
    int (*start)(taskd_plugin *) = dlsym(module->library, "taskd_plugin_start");
    if (version && version() > TASKD_INTERFACE_VERSION)
        return refuse(module,
                      "it was built for a newer plugin interface, version %u, and this taskd has version %d; "
                      "upgrade taskd, or rebuild the plugin with this taskd's header",
                      version(), TASKD_INTERFACE_VERSION);
    if (!version || !start)
        return refuse(module, "it has no entry point (%s); define one with TASKD_PLUGIN(plugin) { ... }",
                      start ? "taskd_plugin_version" : "taskd_plugin_start");

    int status = start(&module->plugin);
    module->started = status == TASKD_OK;
    if (!module->started && !module->error[0])
        return refuse(module, "its TASKD_PLUGIN function returned %d, not TASKD_OK", status);
    if (module->started && module->handler_count == 0)
        return refuse(module, "it registers no handler; call taskd_register in TASKD_PLUGIN");
    return module->started && !module->misused;
}

void module_stop(struct module *module)
{
    if (module->started && module->stop)
        module->stop(&module->plugin);
    free(module->handlers);
    module->handlers = NULL;
    module->handler_count = 0;
}

char *module_list_handlers(const struct module *module)
{
    char *text = calloc(module->handler_count + 1, HANDLER_NAME_MAX + 1);
    char *end = text;
    for (size_t i = 0; text && i < module->handler_count; i++)
        end += sprintf(end, "%s\n", module->handlers[i].name);
    return text;
}
