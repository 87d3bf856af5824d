package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Instant;
import java.util.Map;

/** A schedule by its name, which need not exist yet. It always speaks HTTP, even inside a task. */
public final class Schedule {
    private final Taskd client;
    private final HttpBackend http;
    private final String path;

    Schedule(Taskd client, HttpBackend http, String name) {
        this.client = client;
        this.http = http;
        this.path = "/schedules/" + HttpBackend.escaped(name);
    }

    /** Makes it, or replaces all that it had. The type's options are its keys: {@code option("cron", ...)}. */
    public <A> JsonNode set(TaskType<A, ?> type, A argument) {
        return http.call("PUT", path, type.options(), client.codec().encode(argument, "the payload"), true);
    }

    /** With an empty payload. */
    public JsonNode set(TaskType<?, ?> type) {
        return http.call("PUT", path, type.options(), Codec.EMPTY, true);
    }

    public JsonNode record() {
        return ask("GET", "");
    }

    public void delete() {
        ask("DELETE", "");
    }

    public JsonNode pause() {
        return ask("POST", "/pause");
    }

    public JsonNode resume() {
        return ask("POST", "/resume");
    }

    /** Makes a run now. Throws {@link TaskdException.Refused} while another is unfinished. */
    public <R> Handle<R> run(Class<R> resultType) {
        return runWith(Map.of(), resultType);
    }

    /** The same, for a run that stands for another time. */
    public <R> Handle<R> run(Instant scheduledFor, Class<R> resultType) {
        return runWith(Map.of("for", scheduledFor.toString()), resultType);
    }

    private <R> Handle<R> runWith(Map<String, String> options, Class<R> resultType) {
        JsonNode task = http.call("POST", path + "/run", options, Codec.EMPTY, false);
        return client.handle(task.required("id").asText(), resultType);
    }

    private JsonNode ask(String method, String rest) {
        return http.call(method, path + rest, Map.of(), Codec.EMPTY, true);
    }
}
