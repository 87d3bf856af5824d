package taskd;

import java.time.Duration;
import java.util.List;

/** Tasks that were submitted together. The id is null for children, and when there were no items. */
public record Batch<R>(String id, List<Handle<R>> handles) {
    /** In the order of the items. Throws for the first that did not succeed. */
    public List<R> results() {
        return results(Deadline.FOREVER);
    }

    /** The timeout is for all of them together. */
    public List<R> results(Duration timeout) {
        Deadline deadline = Deadline.after(timeout);
        return handles.stream().map(handle -> handle.result(deadline)).toList();
    }
}
