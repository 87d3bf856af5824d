package bench;

import java.util.Collections;
import taskd.Program;
import taskd.Task;
import taskd.Taskd;

/** The plugin when taskd starts it, and otherwise the producer. */
public final class WithTaskd extends Contestant {
    record Request(String text) { }

    private final Taskd taskd = new Taskd();

    public static void main(String[] arguments) {
        if (Program.current().isPresent()) {
            Program.serve(new WithTaskd());
        }
        new WithTaskd().answer();
    }

    @Task
    int length(Request request) {
        return request.text().length();
    }

    @Override
    void submitOne() {
        taskd.submit(this::length, new Request(TEXT));
    }

    @Override
    void submitMany(int count) {
        taskd.task(this::length).map(Collections.nCopies(count, new Request(TEXT)));
    }
}
