package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.lang.reflect.Type;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import taskd.Channel.Message;

/** Durable steps. taskd keeps the rules: these methods only ask it, and turn values into JSON and back. */
final class Steps {
    private final Codec codec;
    // Null in a plain call.
    private final Children children = Attempt.current().children();

    Steps(Codec codec) {
        if (children == null && Program.isServing()) {
            throw new IllegalStateException("this thread belongs to no task: use Attempt.propagateTo");
        }
        this.codec = codec;
    }

    <T, E extends Exception> T step(String name, Type type, Taskd.Work<T, E> work) throws E {
        String what = "the value of the step \"" + name + "\"";
        Message claim = children == null ? null : children.request("step", Map.of("name", name), Codec.EMPTY);
        if (claim != null && claim.fields().path("found").asBoolean()) {
            return decode(claim.body(), type, what);
        }
        T value = work.call();
        byte[] stored = value == null ? Codec.EMPTY : orGiveUp(() -> codec.encode(value, what));
        if (children != null) {
            children.request("checkpoint", Map.of("name", name), stored);
        }
        return decode(stored, type, what);
    }

    void sleep(String name, Duration length) {
        if (children != null) {
            children.request("sleep", Map.of("name", name, "duration", text(length)), Codec.EMPTY);
        }
    }

    <T> T signal(String name, Type type, Duration timeout) {
        Map<String, String> fields =
                timeout == null ? Map.of("name", name) : Map.of("name", name, "timeout", text(timeout));
        Message answer = needed("signal").request("signal", fields, Codec.EMPTY);
        if (!answer.verb().equals("ok")) {
            throw new TaskdException.Timeout("the signal \"" + name + "\" did not come in time");
        }
        return decode(answer.body(), type, "the value of the signal \"" + name + "\"");
    }

    <A, R> List<R> map(String name, TaskType<A, R> type, Collection<? extends A> items) {
        Map<String, String> fields = new HashMap<>(Children.fieldsOf(type.submission()));
        fields.put("name", name);
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        for (byte[] payload : type.payloads(items)) {
            body.writeBytes((payload.length + "\n").getBytes(UTF_8));
            body.writeBytes(payload);
        }
        Message answer = needed("map").request("map", fields, body.toByteArray());
        return Outcomes.parse(answer.body()).stream().map(Outcomes::resultIn).map(type.decoder()).toList();
    }

    private Children needed(String method) {
        if (children == null) {
            throw new IllegalStateException(method + " needs a running task, and this is a plain call");
        }
        return children;
    }

    private <T> T decode(byte[] stored, Type type, String what) {
        return orGiveUp(() -> codec.decodeResult(stored, type, what));
    }

    /** A value that cannot be carried does not get better with another attempt. */
    private static <T> T orGiveUp(Supplier<T> conversion) {
        try {
            return conversion.get();
        } catch (IllegalArgumentException error) {
            throw new GiveUp(error.getMessage());
        }
    }

    private static String text(Duration length) {
        return TaskType.text(length.isNegative() ? Duration.ZERO : length);
    }
}
