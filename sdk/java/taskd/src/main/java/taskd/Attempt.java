package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.io.IOException;
import java.util.Collections;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.slf4j.MDC;

/** One attempt at a task, as its handler sees it. */
public final class Attempt {
    private static final Attempt NONE = new Attempt(null, MissingNode.getInstance(), Map.of());
    private static final ThreadLocal<Attempt> CURRENT = ThreadLocal.withInitial(() -> NONE);

    private final Channel channel;
    private final Children children;
    private final JsonNode fields;
    private final Map<String, String> pluginSettings;
    private volatile Map<String, String> context;
    private volatile boolean isStopRequested;
    private volatile boolean isComplete;
    private boolean hasEnded;

    Attempt(Channel channel, JsonNode fields, Map<String, String> pluginSettings) {
        this.channel = channel;
        this.fields = fields;
        this.pluginSettings = pluginSettings;
        children = channel == null ? null : new Children(channel);
        context = Json.strings(fields.path("context"));
    }

    /** This thread's attempt. Outside a task, as in a unit test, it is a stand-in with an empty id. */
    public static Attempt current() {
        return CURRENT.get();
    }

    public String id() {
        return fields.path("id").asText();
    }

    public String type() {
        return fields.path("type").asText();
    }

    /** 1 for the first. */
    public int number() {
        return fields.path("attempt").asInt(1);
    }

    /** Null if the task has none. */
    public String key() {
        return fields.path("key").textValue();
    }

    public Map<String, String> settings() {
        return Json.strings(fields.path("settings"));
    }

    public Map<String, String> pluginSettings() {
        return pluginSettings;
    }

    public Map<String, String> context() {
        return context;
    }

    /** After a cancel, a time-out or a shutdown. The handler's thread is interrupted too. */
    public boolean isStopRequested() {
        return isStopRequested;
    }

    /** Says that the work is whole, so that a return counts as success even after a shutdown's interrupt. */
    public void markComplete() {
        isComplete = true;
    }

    public void log(String line) {
        if (!tell("log", Map.of(), (line + "\n").getBytes(UTF_8))) {
            System.err.println(line);
        }
    }

    /** From 0 to 1. */
    public void progress(double fraction) {
        if (!(fraction >= 0 && fraction <= 1)) {
            throw new IllegalArgumentException("progress must be from 0 to 1");
        }
        tell("progress", Map.of("fraction", fraction), Codec.EMPTY);
    }

    /** What the task is waiting for, shown in its record. Null takes that back. */
    public void reason(String text) {
        tell("reason", Map.of(), text == null ? Codec.EMPTY : text.getBytes(UTF_8));
    }

    /** For this attempt and its later children. */
    public void setContext(String name, String value) {
        if (children == null) {
            return;
        }
        String field = name.toLowerCase(Locale.ROOT);
        children.request("context", Map.of("name", field, "value", value), Codec.EMPTY);
        synchronized (this) {
            Map<String, String> copy = new HashMap<>(context);
            copy.put(field, value);
            context = Collections.unmodifiableMap(copy);
        }
        MDC.put(field, value);
    }

    /** Stores the value for later attempts, in place of any earlier one of that name. */
    public void checkpoint(String name, byte[] value) {
        if (children != null) {
            children.request("checkpoint", Map.of("name", name), value);
        }
    }

    /** What was stored under that name, by this attempt or an earlier one. */
    public Optional<byte[]> recall(String name) {
        return Optional.ofNullable(children).map(it -> it.request("recall", Map.of("name", name), Codec.EMPTY))
                .filter(answer -> answer.fields().path("found").asBoolean()).map(Channel.Message::body);
    }

    /** Runs work on that executor as part of this attempt, with its log, MDC and children. */
    public Executor propagateTo(Executor executor) {
        return work -> executor.execute(() -> within(() -> {
            work.run();
            return null;
        }));
    }

    <T> T within(Supplier<T> work) {
        Attempt outer = CURRENT.get();
        Map<String, String> outerMdc = MDC.getCopyOfContextMap();
        CURRENT.set(this);
        context.forEach(MDC::put);
        MDC.put("taskId", id());
        MDC.put("taskType", type());
        String[] trace = context.getOrDefault("traceparent", "").split("-");
        if (trace.length >= 4) {
            MDC.put("traceId", trace[1]);
            MDC.put("spanId", trace[2]);
        }
        try {
            return work.get();
        } finally {
            CURRENT.set(outer);
            MDC.clear();
            if (outerMdc != null) {
                outerMdc.forEach(MDC::put);
            }
        }
    }

    /** Sends a message that needs no answer. False if it is too late for that. */
    synchronized boolean tell(String verb, Map<String, ?> messageFields, byte[] body) {
        if (channel == null || hasEnded) {
            return false;
        }
        try {
            channel.send(verb, messageFields, body);
            return true;
        } catch (IOException error) {
            return false;
        }
    }

    Children children() {
        return children;
    }

    long run() {
        return fields.path("run").asLong();
    }

    boolean isComplete() {
        return isComplete;
    }

    void requestStop() {
        isStopRequested = true;
    }

    /** From now on, no thread that the handler left behind can use the connection. */
    void end() {
        children.close();
        synchronized (this) {
            hasEnded = true;
        }
    }
}
