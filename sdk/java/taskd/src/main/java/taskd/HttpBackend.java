package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.URI;
import java.net.URLEncoder;
import java.security.cert.CertificateException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.slf4j.MDC;
import taskd.HttpConnection.Reply;

/** taskd's HTTP routes, and the rule for when a request may be sent again. */
final class HttpBackend implements Backend {
    private static final int WAIT_SLICE_MS = 30_000;
    private static final int SILENCE_TIMEOUT_MS = 60_000;
    private static final Set<String> UNFINISHED = Set.of("SCHEDULED", "WAITING", "QUEUED", "RUNNING");
    private static final Pattern HEADER_NAME = Pattern.compile("[\\w!#$%&'*+.^`|~-]+");
    private static final Pattern CONTEXT_NAME =
            Pattern.compile("(?i)traceparent|tracestate|baggage|x-request-id|x-context-[\\w.-]+");

    private final URI url;
    private final String prefix;
    private final String commonHeaders;
    private final Duration retryFor;
    private final Deque<HttpConnection> idle = new ConcurrentLinkedDeque<>();

    HttpBackend(String address, String token, Duration retryFor) {
        url = URI.create(address.matches("(?i)https?://\\S+") ? address : "");
        if (url.getHost() == null) {
            throw new IllegalArgumentException("taskd's URL (TASKD_URL) must look like http://localhost:8080");
        }
        prefix = url.getRawPath().replaceAll("/+$", "");
        commonHeaders = header("Host", url.getHost() + (url.getPort() < 0 ? "" : ":" + url.getPort()))
                + (token == null || token.isBlank() ? "" : header("Authorization", "Bearer " + token.strip()));
        this.retryFor = retryFor;
    }

    private static boolean fitsHeader(String value) {
        return value.chars().allMatch(it -> it >= ' ' && it != 0x7f);
    }

    private static String header(String name, String value) {
        if (!HEADER_NAME.matcher(name).matches() || !fitsHeader(value)) {
            throw new IllegalArgumentException(name + " cannot be sent as a header: it has a forbidden character");
        }
        return name + ": " + value + "\r\n";
    }

    static String escaped(String text) {
        return URLEncoder.encode(text, UTF_8).replace("+", "%20");
    }

    /** The MDC's fields that taskd knows, under those of the submission. */
    private static String contextHeaders(Submission submission) {
        Map<String, String> context = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
        Map<String, String> mdc = MDC.getCopyOfContextMap();
        if (mdc != null) {
            mdc.forEach((name, value) -> {
                if (value != null && CONTEXT_NAME.matcher(name).matches() && fitsHeader(value)) {
                    context.put(name, value);
                }
            });
        }
        submission.context().forEach((name, value) ->
                context.put(CONTEXT_NAME.matcher(name).matches() ? name : "x-context-" + name, value));
        StringBuilder headers = new StringBuilder();
        context.forEach((name, value) -> headers.append(header(name, value)));
        return headers.toString();
    }

    private static String target(String path, Map<String, String> options) {
        StringBuilder target = new StringBuilder(path);
        options.forEach((name, value) -> target.append(target.indexOf("?") < 0 ? '?' : '&')
                .append(escaped(name)).append('=').append(escaped(value)));
        return target.toString();
    }

    /** For any other route. */
    JsonNode call(String method, String path, Map<String, String> options, byte[] body, boolean isRepeatable) {
        byte[] request = request(method, target(path, options), "", body);
        return Json.parse(exchange(request, isRepeatable ? Kind.REPEATABLE : Kind.ONCE, null));
    }

    private JsonNode post(String path, Submission submission, byte[] body) {
        String key = submission.idempotencyKey();
        String headers = contextHeaders(submission) + (key == null ? "" : header("Idempotency-Key", key));
        byte[] request = request("POST", target(path, submission.options()), headers, body);
        return Json.parse(exchange(request, key == null || key.isBlank() ? Kind.ONCE : Kind.KEYED, null));
    }

    @Override
    public JsonNode submit(Submission submission, byte[] payload) {
        return post("/tasks", submission, payload);
    }

    private static boolean isLine(byte[] payload) {
        for (byte it : payload) {
            if (it == '\n' || it == '\r') {
                return false;
            }
        }
        return payload.length > 0;
    }

    @Override
    public Accepted submitAll(Submission submission, List<byte[]> payloads) {
        boolean areLines = payloads.stream().allMatch(HttpBackend::isLine);
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        for (byte[] payload : payloads) {
            body.writeBytes(areLines ? payload
                    : Json.text(Map.of("payloadBase64", Base64.getEncoder().encodeToString(payload))).getBytes(UTF_8));
            body.write('\n');
        }
        JsonNode batch = post(areLines ? "/batches" : "/batches?format=json", submission, body.toByteArray());
        List<String> ids = new ArrayList<>();
        batch.required("tasks").forEach(id -> ids.add(id.asText()));
        return new Accepted(batch.required("id").asText(), ids);
    }

    @Override
    public HttpBackend http() {
        return this;
    }

    private byte[] get(String target, Deadline deadline) {
        return exchange(request("GET", target, "", Codec.EMPTY), Kind.REPEATABLE, deadline);
    }

    private JsonNode await(String path, String subject, Deadline deadline, Predicate<JsonNode> hasEnded) {
        do {
            JsonNode record;
            try {
                record = Json.parse(get(path + "?wait=" + Math.min(deadline.leftMs(), WAIT_SLICE_MS) + "ms", deadline));
            } catch (TaskdException.Unreachable | TaskdException.OutcomeUnknown error) {
                throw deadline.leftMs() == 0 ? new TaskdException.Timeout(subject, error) : error;
            }
            if (hasEnded.test(record)) {
                return record;
            }
        } while (deadline.leftMs() > 0);
        throw new TaskdException.Timeout(subject, null);
    }

    private static boolean isFinal(JsonNode task) {
        return !UNFINISHED.contains(task.required("state").asText());
    }

    @Override
    public byte[] result(String id, Deadline deadline) {
        String path = "/tasks/" + escaped(id);
        JsonNode task = await(path, "task " + id, deadline, HttpBackend::isFinal);
        boolean isLeftOut = task.get("state").asText().equals("SUCCEEDED") && !task.has("result");
        return isLeftOut ? get(path + "/result", null) : Outcomes.resultIn(task);
    }

    /** Waits for all of a batch's tasks, and gives their lines by id. */
    Map<String, JsonNode> outcomes(String id, Deadline deadline) {
        String path = "/batches/" + escaped(id);
        await(path, "batch " + id, deadline, batch -> batch.required("done").asBoolean());
        return Outcomes.parse(get(path + "/results", null)).stream().filter(it -> !it.has("pruned") && isFinal(it))
                .collect(Collectors.toMap(it -> it.get("id").asText(), it -> it));
    }

    private byte[] request(String method, String target, String headers, byte[] body) {
        String head = method + " " + prefix + target + " HTTP/1.1\r\n" + commonHeaders + headers
                + "Content-Length: " + body.length + "\r\n\r\n";
        return Input.joined(head.getBytes(UTF_8), body);
    }

    private enum Kind {
        /** A submission without an idempotency key. */
        ONCE,
        /** A submission with one. */
        KEYED,
        REPEATABLE
    }

    /** The least wait before the request may be sent again is negative if it may not. */
    private record Failure(TaskdException error, long waitMs) {
    }

    private byte[] exchange(byte[] request, Kind kind, Deadline callers) {
        Deadline patience = null;
        TaskdException unanswered = null;
        boolean mayHaveSucceeded = false;
        for (long backoffMs = 20;; backoffMs = Math.min(backoffMs * 2, 1000)) {
            long leftMs = callers == null ? Integer.MAX_VALUE : callers.leftMs();
            Failure failure;
            try {
                Reply reply = send(request, (int) Math.min(leftMs + 1000, SILENCE_TIMEOUT_MS));
                if (reply.status() < 300) {
                    return reply.body();
                }
                if (mayHaveSucceeded && problemIn(reply).path("duplicate").asBoolean()) {
                    return Codec.EMPTY;
                }
                failure = refusal(reply);
            } catch (TaskdException error) {
                failure = new Failure(error, isBadCertificate(error) ? -1 : 0);
            }
            TaskdException error = failure.error();
            boolean isUnknown = error instanceof TaskdException.OutcomeUnknown;
            mayHaveSucceeded |= isUnknown;
            if (isUnknown && kind == Kind.ONCE) {
                throw new TaskdException.OutcomeUnknown(error.getMessage()
                        + ": the task may have been stored; with an idempotencyKey it is safe to send again", error);
            }
            if (failure.waitMs() < 0) {
                throw error;
            }
            // A later refusal says nothing of what became of an earlier try.
            unanswered = isUnknown && kind == Kind.KEYED ? error : unanswered;
            patience = patience == null ? Deadline.after(retryFor) : patience;
            long waitMs = failure.waitMs() + ThreadLocalRandom.current().nextLong(backoffMs / 2, backoffMs);
            if (waitMs > patience.leftMs() || callers != null && callers.leftMs() == 0) {
                throw unanswered == null ? error : unanswered;
            }
            pause(callers == null ? waitMs : Math.min(waitMs, callers.leftMs()), unanswered);
        }
    }

    private static void pause(long waitMs, TaskdException unanswered) {
        try {
            Thread.sleep(waitMs);
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
            throw unanswered == null ? new TaskdException.Interrupted() : unanswered;
        }
    }

    private static boolean isBadCertificate(TaskdException error) {
        return error.getCause() != null && error.getCause().getCause() instanceof CertificateException;
    }

    private static boolean isFromTaskd(Reply reply) {
        return reply.header("content-type").startsWith("application/problem+json");
    }

    private static JsonNode problemIn(Reply reply) {
        return Json.parse(isFromTaskd(reply) ? reply.body() : Codec.EMPTY);
    }

    private static Failure refusal(Reply reply) {
        int status = reply.status();
        if (status >= 500 && !isFromTaskd(reply)) {
            return new Failure(new TaskdException.OutcomeUnknown("a proxy answered " + status, null), 0);
        }
        JsonNode problem = problemIn(reply);
        String detail = problem.path("detail").asText("the server answered " + status);
        boolean isPassing = status == 503 || status == 429 && !problem.path("onRejected").asBoolean();
        String seconds = reply.header("retry-after");
        long waitMs = seconds.matches("\\d{1,9}") ? Long.parseLong(seconds) * 1000 : 0;
        return new Failure(new TaskdException.Refused(status, detail), isPassing ? waitMs : -1);
    }

    private Reply send(byte[] request, int timeoutMs) {
        if (Thread.currentThread().isInterrupted()) {
            throw new TaskdException.Interrupted();
        }
        HttpConnection connection = connection();
        try {
            Reply reply = connection.send(request, timeoutMs);
            if (connection.isOpen()) {
                idle.push(connection);
            }
            return reply;
        } catch (IOException error) {
            connection.close();
            throw new TaskdException.OutcomeUnknown("taskd did not answer (" + error + ")", error);
        }
    }

    private HttpConnection connection() {
        for (HttpConnection kept = idle.poll(); kept != null; kept = idle.poll()) {
            if (kept.isReusable()) {
                return kept;
            }
            kept.close();
        }
        try {
            return HttpConnection.open(url);
        } catch (IOException error) {
            String place = url.getHost() + (url.getPort() < 0 ? "" : ":" + url.getPort());
            throw new TaskdException.Unreachable("cannot reach taskd at " + place + ": " + error, error);
        }
    }

    void close() {
        for (HttpConnection kept = idle.poll(); kept != null; kept = idle.poll()) {
            kept.close();
        }
    }
}
