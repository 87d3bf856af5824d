package taskd;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.lang.reflect.Method;
import java.lang.reflect.Type;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import org.slf4j.MDC;

/** The client. Any number of threads may share one. Inside a task, what it submits are that task's children. */
public final class Taskd implements AutoCloseable {
    private static final String DEFAULT_URL = "http://localhost:8080";

    private final HttpBackend http;
    private final Codec codec;
    private final boolean isDetached;

    /** With TASKD_URL and TASKD_TOKEN. */
    public Taskd() {
        this(builder());
    }

    private Taskd(Builder builder) {
        this(new HttpBackend(builder.url.isEmpty() ? DEFAULT_URL : builder.url, builder.token, builder.retryFor),
                new Codec(builder.mapper == null ? Codec.defaultMapper() : builder.mapper), false);
        // Starts SLF4J now: what other threads put in the MDC while it starts is lost.
        MDC.getCopyOfContextMap();
    }

    private Taskd(HttpBackend http, Codec codec, boolean isDetached) {
        this.http = http;
        this.codec = codec;
        this.isDetached = isDetached;
    }

    public static Builder builder() {
        return new Builder();
    }

    /** The same client, but it speaks HTTP even inside a task, so its tasks are nobody's children. */
    public Taskd detached() {
        return new Taskd(http, codec, true);
    }

    /** Stores a call of the method, as in {@code taskd.submit(mailer::send, order)}. */
    @SuppressWarnings("overloads")
    public <A, R> Handle<R> submit(Reference.Function<A, R> method, A argument) {
        return task(method).submit(argument);
    }

    @SuppressWarnings("overloads")
    public <A> Handle<Void> submit(Reference.Consumer<A> method, A argument) {
        return task(method).submit(argument);
    }

    /** The method's type, to give options to or to map over. */
    @SuppressWarnings("overloads")
    public <A, R> TaskType<A, R> task(Reference.Function<A, R> method) {
        return typeOf(method);
    }

    @SuppressWarnings("overloads")
    public <A> TaskType<A, Void> task(Reference.Consumer<A> method) {
        return typeOf(method);
    }

    public <R> TaskType<Void, R> task(Reference.Supplier<R> method) {
        return typeOf(method);
    }

    public TaskType<Void, Void> task(Reference.Action method) {
        return typeOf(method);
    }

    /** A type by its name, whatever its language. A {@code byte[]} is passed as it is, both ways. */
    public <R> TaskType<Object, R> task(String type, Class<R> resultType) {
        return named(type, resultType);
    }

    /** For a task that was submitted earlier. */
    public <R> Handle<R> handle(String id, Class<R> resultType) {
        return new Handle<>(id, false, http, codec, decoder(resultType));
    }

    /** All the tasks that the token may see, to narrow down with {@link Search#where}. */
    public Search tasks() {
        return new Search(http, Map.of());
    }

    /** Does the work, unless its value is stored. Either way it gives what the stored JSON says. */
    public <T, E extends Exception> T step(String name, Class<T> type, Work<T, E> work) throws E {
        return new Steps(codec).step(name, type, work);
    }

    /** For a value of a generic type. */
    public <T, E extends Exception> T step(String name, TypeReference<T> type, Work<T, E> work) throws E {
        return new Steps(codec).step(name, type.getType(), work);
    }

    /** For work that has no value. */
    public <E extends Exception> void step(String name, Effect<E> effect) throws E {
        step(name, Void.class, () -> {
            effect.run();
            return null;
        });
    }

    /** Makes a child for each item, once, and suspends the task until all have ended. Gives their results. */
    public <A, R> List<R> map(String name, TaskType<A, R> type, Collection<? extends A> items) {
        return new Steps(codec).map(name, type, items);
    }

    /** Suspends the task for that long. In a plain call it returns at once. */
    public void sleep(String name, Duration length) {
        new Steps(codec).sleep(name, length);
    }

    public void sleep(String name, Instant until) {
        sleep(name, Duration.between(Instant.now(), until));
    }

    /** Suspends the task until it is sent this signal, and gives its value. */
    public <T> T signal(String name, Class<T> type) {
        return signal(name, type, null);
    }

    /** Throws {@link TaskdException.Timeout} if it does not come in time. */
    public <T> T signal(String name, Class<T> type, Duration timeout) {
        return new Steps(codec).signal(name, type, timeout);
    }

    public Schedule schedule(String name) {
        return new Schedule(this, http, name);
    }

    /** The records of all schedules that the token may see. */
    public List<JsonNode> schedules() {
        List<JsonNode> schedules = new ArrayList<>();
        for (String cursor = ""; cursor != null;) {
            JsonNode page = http.call("GET", "/schedules", Map.of("cursor", cursor), Codec.EMPTY, true);
            page.required("schedules").forEach(schedules::add);
            cursor = page.path("next").textValue();
        }
        return schedules;
    }

    private <A, R> TaskType<A, R> typeOf(Reference reference) {
        Method method = TaskMethods.referredToBy(reference);
        boolean isWanted = reference instanceof Reference.Function || reference instanceof Reference.Supplier;
        return named(TaskMethods.nameOf(method), isWanted ? method.getGenericReturnType() : Void.class);
    }

    private <A, R> TaskType<A, R> named(String type, Type resultType) {
        return new TaskType<>(this, new Backend.Submission(Map.of("type", type), null, Map.of()), decoder(resultType));
    }

    private <R> Function<byte[], R> decoder(Type type) {
        return bytes -> codec.decodeResult(bytes, type, "the result");
    }

    Codec codec() {
        return codec;
    }

    Backend backend() {
        Backend children = isDetached ? null : Attempt.current().children();
        return children == null ? http : children;
    }

    /** Closes its idle connections. */
    @Override
    public void close() {
        http.close();
    }

    /** What a step does. */
    @FunctionalInterface
    public interface Work<T, E extends Exception> {
        T call() throws E;
    }

    /** What a step without a value does. */
    @FunctionalInterface
    public interface Effect<E extends Exception> {
        void run() throws E;
    }

    /** Starts from TASKD_URL and TASKD_TOKEN. */
    public static final class Builder {
        private String url = Objects.requireNonNullElse(System.getenv("TASKD_URL"), "");
        private String token = System.getenv("TASKD_TOKEN");
        private Duration retryFor = Duration.ofSeconds(30);
        private ObjectMapper mapper;

        private Builder() {
        }

        public Builder url(String value) {
            url = value;
            return this;
        }

        public Builder token(String value) {
            token = value;
            return this;
        }

        /** How long to ride out a restart or a 429. */
        public Builder retryFor(Duration value) {
            retryFor = value;
            return this;
        }

        /** For its modules and names. The client uses a stricter copy. */
        public Builder mapper(ObjectMapper value) {
            mapper = value;
            return this;
        }

        public Taskd build() {
            return new Taskd(this);
        }
    }
}
