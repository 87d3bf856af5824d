package conformance;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import taskd.Handle;
import taskd.Schedule;
import taskd.Search;
import taskd.TaskType;
import taskd.Taskd;

/** Lets tests/e2e/test_sdk_clients.py use the client: a line of JSON in, and one out. */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    private Taskd client = new Taskd();

    public static void main(String[] arguments) throws IOException {
        Driver driver = new Driver();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Map<String, Object> answer = new HashMap<>();
            try {
                answer.put("value", driver.carryOut(JSON.readTree(line)));
            } catch (RuntimeException error) {
                answer.putAll(Map.of("error", error.getClass().getSimpleName(), "message", error.getMessage()));
            }
            System.out.writeBytes(JSON.writeValueAsBytes(answer));
            System.out.println();
        }
    }

    private TaskType<Object, ?> typeOf(JsonNode command, Class<?> resultType) {
        TaskType<Object, ?> type = client.task(command.get("type").asText(), resultType);
        for (var option : command.path("options").properties()) {
            type = type.option(option.getKey(), option.getValue().asText());
        }
        for (var field : command.path("context").properties()) {
            type = type.context(field.getKey(), field.getValue().asText());
        }
        return command.has("key") ? type.idempotencyKey(command.get("key").asText()) : type;
    }

    private List<Object> operate(Schedule schedule, TaskType<Object, ?> type, Object value, Instant at) {
        List<Object> answers = new ArrayList<>(List.of(schedule.set(type, value), schedule.pause(),
                schedule.run(at, JsonNode.class).result(), schedule.resume(), schedule.record(), client.schedules()));
        schedule.delete();
        return answers;
    }

    private static List<String> debounce(TaskType<Object, ?> type) {
        TaskType<Object, ?> later = type.delay(Duration.ofHours(1)).group("g");
        Handle<?> first = later.unique("u").expires(Duration.ofHours(2)).submit(1);
        Handle<?> second = later.replacing("u").expires(Instant.parse("2100-01-01T00:00:00Z")).submit(2);
        return List.of(first.id(), second.id(), type.after(first).runIf("failed").gather().submit().id());
    }

    private Object search(String what, JsonNode filter) {
        Search search = client.tasks();
        for (var member : filter.properties()) {
            for (var field : member.getValue().properties()) {
                search = search.where("context." + field.getKey(), field.getValue().asText());
            }
            if (member.getValue().isValueNode()) {
                search = search.where(member.getKey(), member.getValue().asText(""));
            }
        }
        return switch (what) {
            case "list" -> search.list(filter.path("limit").asInt(1000));
            case "count" -> search.count();
            case "failures" -> search.failures();
            case "cancel" -> search.cancel();
            default -> search.retry();
        };
    }

    private Object carryOut(JsonNode command) {
        boolean isRaw = command.path("raw").asBoolean();
        Class<?> resultType = isRaw ? byte[].class : JsonNode.class;
        List<Object> values = new ArrayList<>();
        command.path("values").forEach(it -> values.add(isRaw ? Base64.getDecoder().decode(it.asText()) : it));
        Handle<?> handle = client.handle(command.path("id").asText(), resultType);
        return switch (command.get("do").asText()) {
            case "connect" -> {
                client.close();
                client = Taskd.builder().url(command.get("url").asText()).token(command.path("token").textValue())
                        .retryFor(Duration.ofMillis(command.get("retryFor").asLong())).build();
                yield null;
            }
            case "submit" -> typeOf(command, resultType).submit(values.get(0)).id();
            case "duplicate" -> typeOf(command, resultType).submit(values.get(0)).isDuplicate();
            case "debounce" -> debounce(typeOf(command, resultType));
            case "search" -> search(command.get("what").asText(), command.get("filter"));
            case "signal" -> {
                handle.signal(command.get("name").asText(), values.get(0));
                yield null;
            }
            case "retry" -> handle.retryCascading();
            case "schedule" -> operate(client.schedule(command.get("name").asText()), typeOf(command, resultType),
                    values.get(0), Instant.parse(command.get("at").asText()));
            case "map" -> typeOf(command, resultType).map(values).results();
            case "result" -> command.has("timeout") ? handle.result(Duration.ofMillis(command.get("timeout").asLong()))
                    : handle.result();
            default -> handle.cancel();
        };
    }
}
