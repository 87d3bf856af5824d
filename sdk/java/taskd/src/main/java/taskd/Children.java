package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.ReentrantLock;
import taskd.Channel.Message;

/** An attempt's requests to taskd. */
final class Children implements Backend {
    // The connection carries one request at a time, so a long wait must let the handler's other threads through.
    private static final int AWAIT_SLICE_MS = 1000;

    private final Channel channel;
    private final ReentrantLock turn = new ReentrantLock(true);
    private boolean isClosed;

    Children(Channel channel) {
        this.channel = channel;
    }

    /** Waits for the request under way, and refuses later ones. */
    void close() {
        turn.lock();
        isClosed = true;
        turn.unlock();
    }

    Message request(String verb, Map<String, ?> fields, byte[] body) {
        Message answer;
        turn.lock();
        try {
            if (isClosed) {
                throw new IllegalStateException("this task's handler has returned: use taskd.detached()");
            }
            channel.send(verb, fields, body);
            answer = channel.receive();
        } catch (IOException error) {
            throw new TaskdException.OutcomeUnknown("the connection from taskd is lost", error);
        } finally {
            turn.unlock();
        }
        return switch (answer.verb().equals("ok") ? "ok" : answer.fields().path("code").asText()) {
            case "ok", "failed", "timeout" -> answer;
            case "suspended" -> throw new Suspended(answer.text());
            case "stopped" -> throw new TaskdException.Interrupted();
            default -> throw new TaskdException.Refused(answer.fields().path("status").asInt(), answer.text());
        };
    }

    static Map<String, String> fieldsOf(Submission submission) {
        if (submission.idempotencyKey() != null) {
            throw new IllegalArgumentException("a child takes no idempotencyKey: submit it with taskd.detached()");
        }
        if (!submission.context().isEmpty()) {
            throw new IllegalArgumentException("a child takes its parent's context: use Attempt.setContext");
        }
        return submission.options();
    }

    @Override
    public JsonNode submit(Submission submission, byte[] payload) {
        return request("submit", fieldsOf(submission), payload).fields();
    }

    @Override
    public Accepted submitAll(Submission submission, List<byte[]> payloads) {
        return new Accepted(null, payloads.stream().map(it -> submit(submission, it).get("id").asText()).toList());
    }

    @Override
    public byte[] result(String id, Deadline deadline) {
        do {
            if (Thread.currentThread().isInterrupted()) {
                throw new TaskdException.Interrupted();
            }
            long timeoutMs = Math.min(deadline.leftMs(), AWAIT_SLICE_MS);
            Message answer = request("await", Map.of("id", id, "timeoutMs", timeoutMs), Codec.EMPTY);
            if (answer.verb().equals("ok")) {
                return answer.body();
            }
            if (answer.fields().path("code").asText().equals("failed")) {
                throw new TaskdException.Failed(id, answer.fields().path("state").asText(), answer.text());
            }
        } while (deadline.leftMs() > 0);
        throw new TaskdException.Timeout("task " + id, null);
    }

    @Override
    public HttpBackend http() {
        throw new UnsupportedOperationException(
                "a child is read, cancelled, retried and signalled over HTTP: use taskd.handle(id, type)");
    }
}
