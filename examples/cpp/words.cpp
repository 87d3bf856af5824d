// `word-count`: each word of the payload with its count, the most frequent first.
#include <taskd/plugin.h>

#include <algorithm>
#include <exception>
#include <map>
#include <sstream>
#include <string>
#include <vector>

static int count_words(taskd_task *task)
{
    size_t size;
    const char *payload = taskd_payload(task, &size);
    std::istringstream text(std::string(payload, size));
    std::map<std::string, size_t> counts;
    for (std::string word; text >> word; counts[word]++) {
        if (taskd_cancelled(task))
            return taskd_fail(task, "stopped");
    }

    std::vector<std::pair<std::string, size_t>> ranking(counts.begin(), counts.end());
    std::stable_sort(ranking.begin(), ranking.end(), [](auto &a, auto &b) { return a.second > b.second; });
    std::string result;
    for (const auto &[word, count] : ranking)
        result += std::to_string(count) + ' ' + word + '\n';
    return taskd_write(task, result.data(), result.size());
}

// An exception that left the handler would end the process.
template <taskd_handler handler> static int guarded(taskd_task *task)
{
    try {
        return handler(task);
    } catch (const std::exception &error) {
        return taskd_fail(task, "%s", error.what());
    }
}

TASKD_PLUGIN(plugin)
{
    return taskd_register(plugin, "word-count", guarded<count_words>);
}
