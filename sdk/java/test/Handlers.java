package conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import taskd.Attempt;
import taskd.GiveUp;
import taskd.Handle;
import taskd.Program;
import taskd.RetryIn;
import taskd.Suspended;
import taskd.Task;
import taskd.TaskType;
import taskd.Taskd;
import taskd.TaskdException;

/** The handlers that tests/e2e/test_programs.py expects of every SDK. */
public final class Handlers {
    record Value(JsonNode value) { }

    record Sum(long a, long b) { }

    record Message(String message) { }

    record Delay(long ms) { }

    record Text(String text) { }

    record File(String path) { }

    record Hoard(int megabytes) { }

    record Index(int n) { }

    record Delegation(String type, JsonNode payload, Map<String, Object> options) { }

    record Bulk(int bytes) { }

    record Order(List<Integer> items, long timeout) { }

    record Misstep(String how) { }

    private static final long PID = ProcessHandle.current().pid();

    private final Taskd taskd = new Taskd();
    private final List<byte[]> hoard = new ArrayList<>();

    public static void main(String[] arguments) {
        Program.serve(new Handlers());
    }

    @Task(timeout = "30s")
    byte[] shout(byte[] text) {
        if (text.length == 0) {
            throw new IllegalArgumentException("there is nothing to shout");
        }
        Attempt.current().log("attempt " + Attempt.current().number());
        byte[] loud = Arrays.copyOf(text, text.length + 1);
        for (int i = 0; i < text.length; i++) {
            loud[i] = text[i] >= 'a' && text[i] <= 'z' ? (byte) (text[i] - 32) : text[i];
        }
        loud[text.length] = '!';
        return loud;
    }

    @Task
    JsonNode echo(Value given) {
        return given.value();
    }

    @Task
    long add(Sum sum) {
        return sum.a() + sum.b();
    }

    @Task
    Map<String, Object> describe() {
        Attempt attempt = Attempt.current();
        Map<String, Object> facts = new HashMap<>(Map.of("id", attempt.id(), "type", attempt.type(),
                "attempt", attempt.number(), "settings", attempt.settings(), "pluginSettings", attempt.pluginSettings(),
                "context", attempt.context(), "pid", PID, "cwd", System.getProperty("user.dir")));
        facts.put("key", attempt.key());
        facts.put("env", System.getenv("CONFORMANCE"));
        return facts;
    }

    @Task(timeout = "7s", maxAttempts = 2, keys = {"retry.delay=10ms", "settings.width=160"})
    void declared() {
        throw new IllegalStateException("declared to fail");
    }

    @Task
    void fail(Message given) throws IOException {
        throw new IOException(given.message());
    }

    @Task(name = "give-up")
    void giveUp(Message given) {
        throw new GiveUp(given.message());
    }

    @Task(name = "retry-in")
    int retryIn(Delay delay) {
        if (Attempt.current().number() == 1) {
            throw new RetryIn(Duration.ofMillis(delay.ms()));
        }
        return Attempt.current().number();
    }

    @Task
    Map<String, Double> unencodable() {
        return Map.of("ratio", Double.NaN);
    }

    @Task
    Object chatter(Text given) {
        System.out.println(given.text());
        Attempt.current().log("logged " + given.text());
        return null;
    }

    @Task
    long gate(File gate) throws InterruptedException {
        Attempt attempt = Attempt.current();
        attempt.progress(0.5);
        attempt.reason("waiting for the gate");
        attempt.log("at the gate");
        while (!Files.exists(Path.of(gate.path()))) {
            Thread.sleep(10);
        }
        return PID;
    }

    @Task
    void spin(File file) throws IOException {
        Files.writeString(Path.of(file.path()), String.valueOf(PID));
        while (true) {
            Thread.onSpinWait();
        }
    }

    @Task
    void crash() {
        Runtime.getRuntime().halt(3);
    }

    @Task
    synchronized long hoard(Hoard size) {
        byte[] memory = new byte[size.megabytes() << 20];
        Arrays.fill(memory, (byte) 1);
        hoard.add(memory);
        return PID;
    }

    @Task
    int fib(Index index) {
        int n = index.n();
        if (n < 2) {
            return n;
        }
        List<Integer> parts = taskd.task(this::fib).map(List.of(new Index(n - 1), new Index(n - 2))).results();
        return parts.get(0) + parts.get(1);
    }

    @Task
    Map<String, Object> delegate(Delegation given) {
        Attempt.current().setContext("x-context-via", "delegate");
        TaskType<Object, JsonNode> type = taskd.task(given.type(), JsonNode.class);
        for (var option : (given.options() == null ? Map.<String, Object>of() : given.options()).entrySet()) {
            type = type.option(option.getKey(), option.getValue());
        }
        Handle<JsonNode> child = type.submit(given.payload());
        Map<String, Object> answer = new HashMap<>(Map.of("id", child.id()));
        answer.put("result", child.isDuplicate() ? "duplicate" : child.result());
        return answer;
    }

    @Task
    String bulk(Bulk size) {
        return "x".repeat(size.bytes());
    }

    @Task(name = "double")
    int twice(int n) {
        if (n < 0) {
            throw new GiveUp("it is negative");
        }
        return 2 * n;
    }

    @Task
    List<Object> workflow(Order order) throws IOException {
        Attempt attempt = Attempt.current();
        Map<String, Object> receipt = taskd.step("charge", new TypeReference<Map<String, Object>>() { }, () -> {
            attempt.log("charging");
            return Map.of("cents", new Long[] {17L, null}, "text", "\u00e9\n");
        });
        attempt.log("receipt " + receipt.get("cents"));
        taskd.step("nothing", () -> attempt.log("doing nothing"));
        List<Integer> doubles = taskd.map("doubles", taskd.task(this::twice), order.items());
        taskd.sleep("pause", Duration.ofMillis(20));
        Object answer;
        try {
            answer = taskd.signal("approved", JsonNode.class, Duration.ofMillis(order.timeout()));
        } catch (TaskdException.Timeout error) {
            answer = "late";
        }
        if (order.timeout() > 0 && attempt.number() == 1) {
            throw new IOException("the first attempt fails at its end");
        }
        return Arrays.asList(receipt, doubles, answer);
    }

    @Task
    String resume() throws IOException {
        Attempt attempt = Attempt.current();
        Optional<byte[]> saved = attempt.recall("place");
        if (saved.isPresent()) {
            return new String(saved.get(), UTF_8);
        }
        attempt.checkpoint("place", "first".getBytes(UTF_8));
        attempt.checkpoint("place", "second".getBytes(UTF_8));
        throw new IOException("cut short");
    }

    @Task
    Object misstep(Misstep misstep) {
        try {
            return switch (misstep.how()) {
                case "twice" -> taskd.step("same", int.class, () -> 1) + taskd.step("same", int.class, () -> 2);
                case "unencodable" -> taskd.step("odd", Double.class, () -> Double.NaN);
                case "missing-type" -> taskd.map("children", taskd.task("missing", Void.class), List.of(1));
                default -> taskd.signal("approved", int.class);
            };
        } catch (Suspended suspension) {
            return "swallowed";
        }
    }
}
