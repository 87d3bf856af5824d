package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.Map;
import java.util.function.Function;

/** A task that taskd has accepted. */
public final class Handle<R> {
    private final String id;
    private final Backend backend;
    private final Function<byte[], R> decoder;
    private final Codec codec;
    private final boolean isDuplicate;

    Handle(String id, boolean isDuplicate, Backend backend, Codec codec, Function<byte[], R> decoder) {
        this.id = id;
        this.isDuplicate = isDuplicate;
        this.codec = codec;
        this.backend = backend;
        this.decoder = decoder;
    }

    public String id() {
        return id;
    }

    /** Whether the submission found an unfinished task with its {@code unique}, which this stands for. */
    public boolean isDuplicate() {
        return isDuplicate;
    }

    /** Waits for the task. Throws {@link TaskdException.Failed} if it did not succeed. */
    public R result() {
        return result(Deadline.FOREVER);
    }

    /** Also throws {@link TaskdException.Timeout}, and the task then goes on. */
    public R result(Duration timeout) {
        return result(Deadline.after(timeout));
    }

    R result(Deadline deadline) {
        return decoder.apply(backend.result(id, deadline));
    }

    R resultIn(JsonNode outcome) {
        return decoder.apply(Outcomes.resultIn(outcome));
    }

    Backend backend() {
        return backend;
    }

    /** The task's record as it stands. This and the rest are not for children. */
    public JsonNode record() {
        return call("GET", "", Codec.EMPTY, true);
    }

    public JsonNode cancel() {
        return call("POST", "/cancel", Codec.EMPTY, true);
    }

    public JsonNode retry() {
        return call("POST", "/retry", Codec.EMPTY, false);
    }

    /** Also revives the tasks that its failure cancelled. */
    public JsonNode retryCascading() {
        return call("POST", "/retry?cascade=true", Codec.EMPTY, false);
    }

    /** Returns once the signal is stored. The value is JSON, unless it is a {@code byte[]}. */
    public void signal(String name, Object value) {
        call("POST", "/signals/" + HttpBackend.escaped(name), codec.encode(value, "the signal's value"), true);
    }

    private JsonNode call(String method, String rest, byte[] body, boolean isRepeatable) {
        return backend.http().call(method, "/tasks/" + HttpBackend.escaped(id) + rest, Map.of(), body, isRepeatable);
    }

    @Override
    public String toString() {
        return "task " + id;
    }
}
