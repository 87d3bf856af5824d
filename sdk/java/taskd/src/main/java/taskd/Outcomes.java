package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Base64;
import java.util.List;

/** The lines that say how the tasks of a batch have ended. */
final class Outcomes {
    private Outcomes() {
    }

    static List<JsonNode> parse(byte[] body) {
        return new String(body, UTF_8).lines().map(line -> Json.parse(line.getBytes(UTF_8))).toList();
    }

    static byte[] resultIn(JsonNode line) {
        String state = line.path("state").asText("gone");
        if (!state.equals("SUCCEEDED")) {
            throw new TaskdException.Failed(line.path("id").asText(), state, line.path("error").asText());
        }
        return line.has("resultBase64") ? Base64.getDecoder().decode(line.get("resultBase64").asText())
                : line.path("result").asText().getBytes(UTF_8);
    }
}
