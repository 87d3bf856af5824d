package taskd;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/** Tasks that were submitted together. The id is null for children, and when there were no items. */
public record Batch<R>(String id, List<Handle<R>> handles) {
    /** In the order of the items. Throws for the first that did not succeed. */
    public List<R> results() {
        return results(Deadline.FOREVER);
    }

    /** The timeout is for all of them together. */
    public List<R> results(Duration timeout) {
        Deadline deadline = Deadline.after(timeout);
        Map<String, JsonNode> ended = id == null ? Map.of() : handles.get(0).backend().http().outcomes(id, deadline);
        return handles.stream()
                .map(it -> ended.containsKey(it.id()) ? it.resultIn(ended.get(it.id())) : it.result(deadline)).toList();
    }
}
