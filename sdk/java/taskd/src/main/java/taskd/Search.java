package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/** The tasks that pass some filters. It never changes: each filter gives a new one. It always speaks HTTP. */
public final class Search {
    private static final int PAGE_MAX = 1000;

    private final HttpBackend http;
    private final Map<String, String> filters;

    Search(HttpBackend http, Map<String, String> filters) {
        this.http = http;
        this.filters = filters;
    }

    /** Any filter or option of {@code GET /tasks}, under its name in the query, such as {@code context.tenant}. */
    public Search where(String name, Object value) {
        Map<String, String> more = new TreeMap<>(filters);
        more.put(name, TaskType.text(Objects.requireNonNull(value, name)));
        return new Search(http, more);
    }

    /** The newest records, up to that many. */
    public List<JsonNode> list(int limit) {
        List<JsonNode> records = new ArrayList<>();
        for (Search search = this; search != null && records.size() < limit;) {
            JsonNode page = search.where("limit", Math.min(limit - records.size(), PAGE_MAX)).get("/tasks");
            page.required("tasks").forEach(records::add);
            search = page.hasNonNull("next") ? where("cursor", page.get("next").asText()) : null;
        }
        return records;
    }

    public long count() {
        return summary("/tasks/count", "count").asLong();
    }

    /** The failed ones by their cause, the commonest first. */
    public JsonNode failures() {
        return summary("/failures", "failures");
    }

    public JsonNode cancel() {
        return post("/tasks/cancel");
    }

    public JsonNode retry() {
        return post("/tasks/retry");
    }

    /** Also revives the tasks that their failures cancelled. */
    public JsonNode retryCascading() {
        return where("cascade", true).retry();
    }

    private JsonNode summary(String path, String member) {
        JsonNode answer = get(path);
        if (answer.path("partial").asBoolean()) {
            throw new TaskdException.Incomplete(answer.required(member));
        }
        return answer.required(member);
    }

    private JsonNode get(String path) {
        return http.call("GET", path, filters, Codec.EMPTY, true);
    }

    private JsonNode post(String path) {
        return http.call("POST", path, filters, Codec.EMPTY, false);
    }
}
