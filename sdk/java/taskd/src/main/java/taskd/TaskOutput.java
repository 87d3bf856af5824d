package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.OutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.Map;

/** Standard output or error: what a task's thread writes goes to that task's log. */
final class TaskOutput extends OutputStream {
    private final PrintStream original;

    private TaskOutput(PrintStream original) {
        this.original = original;
    }

    static void install() {
        System.setOut(new PrintStream(new TaskOutput(System.out), true, UTF_8));
        System.setErr(new PrintStream(new TaskOutput(System.err), true, UTF_8));
    }

    @Override
    public void write(int value) {
        write(new byte[] {(byte) value}, 0, 1);
    }

    @Override
    public void write(byte[] bytes, int offset, int length) {
        if (!Attempt.current().tell("log", Map.of(), Arrays.copyOfRange(bytes, offset, offset + length))) {
            original.write(bytes, offset, length);
            original.flush();
        }
    }
}
