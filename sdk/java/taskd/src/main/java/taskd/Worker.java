package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.InvocationTargetException;
import java.util.HashMap;
import java.util.Map;

/** Serves one worker connection, an attempt at a time, on a thread of its own. */
final class Worker {
    private record Ending(String verb, Map<String, ?> fields, byte[] body) {
    }

    private final Channel channel;
    private final Map<String, Handler> handlers;
    private final Map<String, String> pluginSettings;
    // These three are guarded by this object's lock, so that an interrupt reaches only the attempt that it is for.
    private Thread thread;
    private Attempt running;
    private long stoppedRun;

    Worker(Channel channel, Map<String, Handler> handlers, Map<String, String> pluginSettings) {
        this.channel = channel;
        this.handlers = handlers;
        this.pluginSettings = pluginSettings;
    }

    /** The request may come before its run, or after it. */
    synchronized void stop(long run) {
        stoppedRun = run;
        if (running != null && running.run() == run) {
            running.requestStop();
            thread.interrupt();
        }
    }

    private synchronized void setRunning(Attempt attempt) {
        Thread.interrupted();
        thread = Thread.currentThread();
        running = attempt;
        stop(stoppedRun);
    }

    /** Ends by an exception, once taskd has closed the connection. */
    void serve(int number) throws IOException {
        channel.send("ready", Map.of("worker", number), Codec.EMPTY);
        while (true) {
            Channel.Message run = channel.receive();
            Handler handler = handlers.get(run.fields().path("handler").asText());
            Attempt attempt = new Attempt(channel, run.fields(), pluginSettings);
            setRunning(attempt);
            Ending ending = attempt.within(() -> call(handler, attempt, run.body()));
            setRunning(null);
            attempt.end();
            channel.send(ending.verb(), ending.fields(), ending.body());
        }
    }

    private static Ending call(Handler handler, Attempt attempt, byte[] payload) {
        try {
            byte[] result = handler.call(payload);
            return new Ending("done", attempt.isComplete() ? Map.of("complete", true) : Map.of(), result);
        } catch (InvocationTargetException wrapper) {
            return failure(attempt, wrapper.getCause());
        } catch (RuntimeException | Error error) {
            return failure(attempt, error);
        }
    }

    private static Ending failure(Attempt attempt, Throwable error) {
        boolean isDeliberate = error instanceof GiveUp || error instanceof RetryIn || error instanceof Suspended;
        if (!isDeliberate || error.getCause() != null) {
            StringWriter trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            attempt.log(trace.toString().stripTrailing());
        }
        Map<String, Object> fields = new HashMap<>();
        fields.put("giveUp", error instanceof GiveUp);
        // The error may have struck other threads too, and left anything half done.
        fields.put("spent", error instanceof OutOfMemoryError);
        if (error instanceof RetryIn retry) {
            fields.put("retryInMs", retry.delay().plusNanos(999_999).toMillis());
        }
        String text = isDeliberate && error.getMessage() != null ? error.getMessage() : error.toString();
        return new Ending("fail", fields, text.getBytes(UTF_8));
    }
}
