package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.time.Instant;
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

    Submission submission() {
        return submission;
    }

    Function<byte[], R> decoder() {
        return decoder;
    }

    List<byte[]> payloads(Collection<? extends A> items) {
        return items.stream().map(item -> client.codec().encode(item, "an item")).toList();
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
        JsonNode task = backend.submit(submission, payload);
        boolean isDuplicate = task.path("duplicate").asBoolean();
        return new Handle<>(task.required("id").asText(), isDuplicate, backend, client.codec(), decoder);
    }

    /** A task for each item, in one batch. */
    public Batch<R> map(Collection<? extends A> items) {
        List<byte[]> payloads = payloads(items);
        if (payloads.isEmpty()) {
            return new Batch<>(null, List.of());
        }
        Backend backend = client.backend();
        Backend.Accepted accepted = backend.submitAll(submission, payloads);
        return new Batch<>(accepted.batchId(),
                accepted.ids().stream().map(id -> new Handle<>(id, false, backend, client.codec(), decoder)).toList());
    }

    /** Sorted, so that the same options make the same request, as an idempotency key needs. */
    private static Map<String, String> with(Map<String, String> map, String name, String value) {
        Map<String, String> copy = new TreeMap<>(map);
        copy.put(name, Objects.requireNonNull(value, name));
        return copy;
    }

    /** As a query spells it. */
    static String text(Object value) {
        if (value instanceof Collection<?> items) {
            return items.stream().map(TaskType::text).collect(Collectors.joining(","));
        }
        if (value instanceof Batch<?> batch) {
            return batch.id() == null ? text(batch.handles()) : batch.id();
        }
        return value instanceof Duration duration ? duration.plusNanos(999_999).toMillis() + "ms"
                : value instanceof TaskType<?, ?> type ? type.name()
                : value instanceof Handle<?> handle ? handle.id() : value.toString();
    }

    /** Any option of {@code POST /tasks}, under its name in the query. */
    public TaskType<A, R> option(String name, Object value) {
        String text = text(Objects.requireNonNull(value, name));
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

    public TaskType<A, R> unique(String value) {
        return option("unique", value);
    }

    /** Like {@link #unique}, but a twin that has not started is cancelled in the new task's favour. */
    public TaskType<A, R> replacing(String value) {
        return unique(value).option("on-conflict", "replace");
    }

    public TaskType<A, R> expires(Duration wait) {
        return option("expires", wait);
    }

    public TaskType<A, R> expires(Instant latestStart) {
        return option("expires", latestStart);
    }

    public TaskType<A, R> group(String group) {
        return option("group", group);
    }

    /** With {@code after}: {@code succeeded}, {@code ended} or {@code failed}. */
    public TaskType<A, R> runIf(String condition) {
        return option("run-if", condition);
    }

    /** With {@code after} and no argument: the payload is a list of how each has ended. */
    public TaskType<A, R> gather() {
        return option("gather", true);
    }

    public TaskType<A, R> after(Batch<?> batch) {
        return batch.handles().isEmpty() ? this : option("after", batch);
    }

    public TaskType<A, R> after(Handle<?>... parents) {
        if (parents.length == 0) {
            return this;
        }
        return option("after", Arrays.asList(parents));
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
