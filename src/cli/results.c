#include <errno.h>

#include "base/error.h"
#include "base/id.h"
#include "cli/client.h"
#include "cli/output.h"

struct download {
    const char *folder; /* NULL: the lines are printed */
    unsigned results, errors, missing;
};

static bool save_line(struct download *download, const char *line, GError **error)
{
    g_autoptr(cJSON) outcome = cJSON_Parse(line);
    const char *id = field_text(outcome, "id");
    if (!id_parse(id)) /* it becomes a file's name */
        return error_set(error, ERROR_UNAVAILABLE, "the answer is not one of taskd's; check the address");
    bool failed = field(outcome, "error");
    if (!failed && !field(outcome, "result") && !field(outcome, "resultBase64")) {
        download->missing++;
        return true;
    }
    const char *text = field_text(outcome, failed ? "error" : "result");
    gsize size = strlen(text);
    g_autofree guchar *decoded =
        field(outcome, "resultBase64") ? g_base64_decode(field_text(outcome, "resultBase64"), &size) : NULL;
    g_autofree char *result_path = g_build_filename(download->folder, id, NULL);
    g_autofree char *error_path = g_strconcat(result_path, ".error", NULL);
    if (!g_file_set_contents_full(failed ? error_path : result_path, decoded ? (char *)decoded : text,
                                  (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT, 0666, error))
        return false;
    if (!failed)
        remove(error_path); /* from before a retry */
    ++*(failed ? &download->errors : &download->results);
    return true;
}

static bool take_line(const char *line, void *context, GError **error)
{
    struct download *download = context;
    if (download->folder)
        return save_line(download, line, error);
    output_json_text(line);
    putchar('\n');
    return !ferror(stdout) ||
           error_set(error, ERROR_SYSTEM, "cannot write the output: %s", g_strerror(errno));
}

static int run_results(const struct invocation *invocation)
{
    struct download download = {.folder = option_value(invocation, "dir")};
    if (download.folder && g_mkdir_with_parents(download.folder, 0777) != 0)
        return command_fail(EXIT_FAILED, "cannot create %s: %s", download.folder, g_strerror(errno));
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) path = client_path("/batches/", invocation->operands[0], "/results");
    struct client_request request = {"GET", path->str, .no_timeout = true, .take_line = take_line,
                                     .context = &download};
    g_autoptr(client_reply) reply = client_call(invocation->daemon, &request, &error);
    if (!reply)
        return error->domain == TASKD_ERROR ? client_fail(error)
                                            : command_fail(EXIT_FAILED, "%s", error->message);
    if (download.folder && invocation->json)
        printf("{\"results\":%u,\"errors\":%u,\"missing\":%u}\n", download.results, download.errors,
               download.missing);
    else if (download.folder)
        printf("Saved %u result%s and %u error%s.\n", download.results, PLURAL(download.results),
               download.errors, PLURAL(download.errors));
    if (download.missing)
        return command_fail(EXIT_FAILED, "no file for %u of the tasks: unfinished, or already pruned",
                            download.missing);
    return EXIT_OK;
}

COMMAND(results, .summary = "Print or save the results of a batch", .usage = "BATCH", .min_operands = 1,
        .max_operands = 1,
        .description = "Prints a line of JSON for each task, in the batch's order, with id, state, and\n"
                       "result, resultBase64 or error. With --dir, each result becomes a file named by\n"
                       "its task's id, and each error a file ID.error. The exit status is then 1 if a\n"
                       "task is unfinished or has been pruned.",
        .examples = "taskd results 0KX3M9T2A7Q1C | jq -r .result\n"
                    "taskd results 0KX3M9T2A7Q1C --dir thumbnails",
        .options = OPTIONS({"dir", "FILE", "Save a file for each task in this folder"}), .is_client = true,
        .run = run_results)
