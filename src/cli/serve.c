#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "cli/command.h"
#include "daemon/daemon.h"

#define LOGGER "taskd.daemon"

static int run_serve(const struct invocation *invocation)
{
    struct config *config = config_load(invocation->settings, environ, NULL);
    if (config->errors->len) {
        for (unsigned i = 0; i < config->errors->len; i++)
            log_error("%s", (char *)config->errors->pdata[i]);
        config_unref(config);
        return EXIT_USAGE;
    }
    g_autoptr(GError) error = NULL;
    if (daemon_run(config, invocation->settings, &error))
        return EXIT_OK;
    log_error("%s", error->message);
    return g_error_matches(error, TASKD_ERROR, ERROR_INVALID) ? EXIT_USAGE : EXIT_FAILED;
}

COMMAND(serve, .summary = "Run the daemon in the foreground",
        .description = "Saving a configuration file or sending SIGHUP reloads the configuration.\n"
                       "SIGTERM or Ctrl-C lets running tasks finish; a second one ends the wait.",
        .examples = "taskd serve\n"
                    "taskd serve --config /etc/taskd/ --server.port=9090\n"
                    "taskd serve --spring.profiles.active=prod",
        .takes_settings = true, .run = run_serve)
