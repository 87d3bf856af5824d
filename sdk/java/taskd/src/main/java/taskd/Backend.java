package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Map;

/** Where submissions go: over HTTP, or from inside a task as its children. */
interface Backend {
    /** The options have their names in the query, and include the type. */
    record Submission(Map<String, String> options, String idempotencyKey, Map<String, String> context) {
    }

    record Accepted(String batchId, List<String> ids) {
    }

    /** Gives an object with the task's id, and perhaps `duplicate`. */
    JsonNode submit(Submission submission, byte[] payload);

    Accepted submitAll(Submission submission, List<byte[]> payloads);

    byte[] result(String id, Deadline deadline);

    /** For what only HTTP offers. */
    HttpBackend http();
}
