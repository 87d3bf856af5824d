package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.lang.reflect.Method;
import java.nio.channels.ServerSocketChannel;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;

/** This process as a plugin of taskd. Without a framework, {@link #serve(Object...)} is all that it takes. */
public final class Program {
    private static Optional<Program> instance;

    private final ServerSocketChannel listener;
    private final Channel control;
    private final Map<String, String> settings;
    private final Map<String, Handler> handlers = new LinkedHashMap<>();
    private final Map<Integer, Worker> workers = new ConcurrentHashMap<>();

    private Program(ServerSocketChannel listener) throws IOException {
        this.listener = listener;
        // The channel has a copy of the descriptor. This puts /dev/null on 0, so that no subprocess inherits it.
        new FileInputStream(FileDescriptor.in).close();
        System.setIn(InputStream.nullInputStream());
        control = new Channel(listener.accept());
        settings = Json.strings(control.receive().fields().path("settings"));
        TaskOutput.install();
    }

    /** Empty unless taskd started this process. Ask before logging starts, since it takes over standard output. */
    public static synchronized Optional<Program> current() {
        try {
            if (instance == null) {
                boolean isPlugin = System.getenv("TASKD_PROTOCOL") != null;
                instance = isPlugin && System.inheritedChannel() instanceof ServerSocketChannel channel
                        ? Optional.of(new Program(channel)) : Optional.empty();
            }
            return instance;
        } catch (IOException error) {
            throw new UncheckedIOException("the connection from taskd is lost", error);
        }
    }

    /** Runs the {@link Task} methods of these objects until taskd ends the process. */
    public static void serve(Object... targets) {
        Program program = current().orElseThrow(() -> new IllegalStateException(
                "taskd starts this program: name it in taskd.plugins.NAME.command"));
        try (Taskd client = new Taskd()) {
            for (Object target : targets) {
                program.add(target, target.getClass(), client, UnaryOperator.identity());
            }
            program.run();
        } catch (RuntimeException error) {
            program.fail(error);
            throw error;
        }
    }

    static synchronized boolean isServing() {
        return instance != null && instance.isPresent();
    }

    /** The {@link Task} methods that a class has or inherits. */
    public static List<Method> tasksOf(Class<?> type) {
        return TaskMethods.of(type);
    }

    /** The plugin's settings. */
    public Map<String, String> settings() {
        return settings;
    }

    /**
     * Adds the tasks of a class, to be called on the target, which may be a proxy. Their JSON is that of the client,
     * and the values of their keys go through the resolver.
     */
    public void add(Object target, Class<?> type, Taskd client, UnaryOperator<String> resolver) {
        for (Method method : tasksOf(type)) {
            String name = TaskMethods.nameOf(method);
            Handler other = handlers.put(name, new Handler(target, method, client.codec(), resolver));
            if (other != null) {
                throw new IllegalArgumentException(
                        "two tasks are named " + name + ", " + other + " and " + method + ": give one another name");
            }
        }
    }

    /** Tells taskd why this program cannot start. */
    public void fail(Throwable error) {
        StringBuilder reason = new StringBuilder(error.toString());
        Throwable cause = error.getCause();
        for (int depth = 0; cause != null && depth < 10; depth++, cause = cause.getCause()) {
            reason.append("\ncaused by ").append(cause);
        }
        try {
            control.send("fail", Map.of(), reason.toString().getBytes(UTF_8));
        } catch (IOException lost) {
            error.addSuppressed(lost);
        }
    }

    /** Runs the tasks that were added, and never returns. */
    public void run() {
        if (handlers.isEmpty()) {
            throw new IllegalStateException("no method is marked @Task");
        }
        Map<String, Object> declared = new LinkedHashMap<>();
        handlers.forEach((name, handler) -> declared.put(name, handler.keys()));
        try {
            control.send("hello", Map.of("protocol", 1, "mode", "shared", "isolation", "plugin", "handlers", declared),
                    Codec.EMPTY);
            start("taskd-accept", this::accept);
            while (true) {
                Channel.Message message = control.receive();
                JsonNode fields = message.fields();
                Worker worker = workers.get(fields.path("worker").asInt());
                if (message.verb().equals("stop") && worker != null) {
                    worker.stop(fields.path("run").asLong());
                }
            }
        } catch (IOException closed) {
            System.exit(0);
        }
    }

    private static void start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
    }

    private void accept() {
        try {
            for (int number = 1;; number++) {
                Channel channel = new Channel(listener.accept());
                int given = number;
                start("taskd-" + number, () -> work(channel, given));
            }
        } catch (IOException | OutOfMemoryError error) {
            // Out of descriptors or threads. taskd would wait for this worker for ever, but replaces a dead program.
            System.err.println("cannot take a connection from taskd: " + error);
            Runtime.getRuntime().halt(1);
        }
    }

    private void work(Channel channel, int number) {
        try (channel) {
            Worker worker = new Worker(channel, handlers, settings);
            workers.put(number, worker);
            worker.serve(number);
        } catch (IOException ignored) {
            // taskd closes the connection when the pool's thread ends.
        } finally {
            workers.remove(number);
        }
    }
}
