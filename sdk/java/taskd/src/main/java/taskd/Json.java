package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;

/** The JSON of taskd's own messages, which the application's mapper must not shape. */
final class Json {
    private static final ObjectMapper MAPPER = new ObjectMapper();

    private Json() {
    }

    static JsonNode parse(byte[] bytes) {
        return parse(bytes, 0);
    }

    static JsonNode parse(byte[] bytes, int offset) {
        try {
            return MAPPER.readTree(bytes, offset, bytes.length - offset);
        } catch (IOException error) {
            throw new TaskdException("the answer is not JSON, so it is not from taskd", error);
        }
    }

    static String text(Map<String, ?> fields) {
        try {
            return MAPPER.writeValueAsString(fields);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static Map<String, String> strings(JsonNode object) {
        if (object.isEmpty()) {
            return Map.of();
        }
        Map<String, String> strings = new HashMap<>();
        object.properties().forEach(member -> strings.put(member.getKey(), member.getValue().asText()));
        return Collections.unmodifiableMap(strings);
    }
}
