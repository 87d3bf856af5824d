package taskd;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.stream.Collectors;
import taskd.Backend.Submission;

/** A type and the options to submit it with. It never changes: each option gives a new one. */
public final class TaskType<A, R> {
    private final Taskd client;
    private final Submission submission;
    private final Function<byte[], R> decoder;

    TaskType(Taskd client, Submission submission, Function<byte[], R> decoder) {
        this.client = client;
        this.submission = submission;
        this.decoder = decoder;
    }

    public String name() {
        return submission.options().get("type");
    }

    Map<String, String> options() {
        return submission.options();
    }

    /** Returns once the task is stored. Inside a task, it makes a child. */
    public Handle<R> submit(A argument) {
        return submitBytes(client.codec().encode(argument, "the payload"));
    }

    /** With an empty payload. */
    public Handle<R> submit() {
        return submitBytes(Codec.EMPTY);
    }

    private Handle<R> submitBytes(byte[] payload) {
        Backend backend = client.backend();
        return new Handle<>(backend.submit(submission, payload), backend, decoder);
    }

    /** A task for each item, in one batch. */
    public Batch<R> map(Collection<? extends A> items) {
        List<byte[]> payloads = new ArrayList<>();
        items.forEach(item -> payloads.add(client.codec().encode(item, "an item")));
        if (payloads.isEmpty()) {
            return new Batch<>(null, List.of());
        }
        Backend backend = client.backend();
        Backend.Accepted accepted = backend.submitAll(submission, payloads);
        return new Batch<>(accepted.batchId(),
                accepted.ids().stream().map(id -> new Handle<>(id, backend, decoder)).toList());
    }

    /** Sorted, so that the same options make the same request, as an idempotency key needs. */
    private static Map<String, String> with(Map<String, String> map, String name, String value) {
        Map<String, String> copy = new TreeMap<>(map);
        copy.put(name, Objects.requireNonNull(value, name));
        return copy;
    }

    /** Any option of {@code POST /tasks}, under its name in the query. */
    public TaskType<A, R> option(String name, Object value) {
        Objects.requireNonNull(value, name);
        String text = value instanceof Duration duration ? duration.plusNanos(999_999).toMillis() + "ms"
                : value instanceof TaskType<?, ?> type ? type.name() : value.toString();
        return using(with(submission.options(), name, text), submission.idempotencyKey(), submission.context());
    }

    private TaskType<A, R> using(Map<String, String> options, String idempotencyKey, Map<String, String> context) {
        return new TaskType<>(client, new Submission(options, idempotencyKey, context), decoder);
    }

    public TaskType<A, R> delay(Duration delay) {
        return option("delay", delay);
    }

    public TaskType<A, R> at(Instant start) {
        return option("at", start);
    }

    public TaskType<A, R> timeout(Duration timeout) {
        return option("timeout", timeout);
    }

    public TaskType<A, R> priority(int priority) {
        return option("priority", priority);
    }

    public TaskType<A, R> key(String key) {
        return option("key", key);
    }

    public TaskType<A, R> after(Handle<?>... parents) {
        if (parents.length == 0) {
            return this;
        }
        return option("after", Arrays.stream(parents).map(Handle::id).collect(Collectors.joining(",")));
    }

    /** Makes it safe for the client to send the submission again. Not for children. */
    public TaskType<A, R> idempotencyKey(String key) {
        return using(submission.options(), Objects.requireNonNull(key, "key"), submission.context());
    }

    /** A field such as {@code x-context-tenant}, besides those of the MDC. A child takes its parent's instead. */
    public TaskType<A, R> context(String name, String value) {
        return using(submission.options(), submission.idempotencyKey(), with(submission.context(), name, value));
    }
}
