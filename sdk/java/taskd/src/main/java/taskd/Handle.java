package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.function.Function;

/** A task that taskd has accepted. */
public final class Handle<R> {
    private final String id;
    private final Backend backend;
    private final Function<byte[], R> decoder;

    Handle(String id, Backend backend, Function<byte[], R> decoder) {
        this.id = id;
        this.backend = backend;
        this.decoder = decoder;
    }

    public String id() {
        return id;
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

    /** The task's record as it stands. Not for children. */
    public JsonNode record() {
        return backend.record(id);
    }

    /** Gives the record. Not for children, which are cancelled when their parent's attempt fails. */
    public JsonNode cancel() {
        return backend.cancel(id);
    }

    @Override
    public String toString() {
        return "task " + id;
    }
}
