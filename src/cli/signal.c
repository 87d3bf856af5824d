#include "cli/client.h"
#include "cli/input.h"

static int run_signal(const struct invocation *invocation)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) value = read_operand(invocation->operands[2], &error);
    g_autoptr(GString) task = client_path("/tasks/", invocation->operands[0], "/signals/");
    g_autoptr(GString) path = client_path(task->str, invocation->operands[1], "");
    g_autoptr(client_reply) reply =
        value ? client_call(invocation->daemon, &(struct client_request){"POST", path->str, .body = value},
                            &error)
              : NULL;
    return reply ? EXIT_OK : client_fail(error);
}

COMMAND(signal, .summary = "Send a task the signal that it waits for, or will", .usage = "ID NAME [VALUE|-]",
        .min_operands = 2, .max_operands = 3,
        .description =
            "The value is kept until the task asks for it; - reads it from standard input. The SDKs\n"
            "expect JSON. Sending the same again is harmless, and another value is refused.",
        .examples = "taskd signal 0KX3M9T2A7Q1C approved '{\"by\": \"finance\"}'", .is_client = true,
        .run = run_signal)
