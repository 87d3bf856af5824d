package taskd;

import java.io.EOFException;
import java.io.IOException;
import java.util.Arrays;

/** Lines and bodies from a connection. Unlike BufferedInputStream, it takes no lock for each byte. */
final class Input {
    /** As in InputStream. */
    interface Source {
        int read(byte[] into, int offset, int length) throws IOException;
    }

    private static final int LINE_MAX = 2 << 20;
    // The JDK copies through a native buffer of the size asked for, and each thread keeps it.
    static final int TRANSFER_MAX = 64 << 10;

    private final Source source;
    private byte[] buffer = new byte[8192];
    private int start;
    private int end;

    Input(Source source) {
        this.source = source;
    }

    boolean isEmpty() {
        return start == end;
    }

    private boolean fill() throws IOException {
        System.arraycopy(buffer, start, buffer, 0, end - start);
        end -= start;
        start = 0;
        if (end == LINE_MAX) {
            throw new IOException("a line is too long");
        }
        if (end == buffer.length) {
            buffer = Arrays.copyOf(buffer, end * 2);
        }
        int count = source.read(buffer, end, buffer.length - end);
        end += Math.max(count, 0);
        return count >= 0;
    }

    /** Without its line feed. */
    byte[] line() throws IOException {
        for (int length = 0;; length++) {
            if (start + length == end && !fill()) {
                throw new EOFException("it hung up");
            }
            if (buffer[start + length] == '\n') {
                start += length + 1;
                return Arrays.copyOfRange(buffer, start - length - 1, start - 1);
            }
        }
    }

    byte[] bytes(int size) throws IOException {
        byte[] bytes = new byte[size];
        int have = Math.min(size, end - start);
        System.arraycopy(buffer, start, bytes, 0, have);
        start += have;
        while (have < size) {
            int count = source.read(bytes, have, Math.min(size - have, TRANSFER_MAX));
            if (count < 0) {
                throw new EOFException("it hung up");
            }
            have += count;
        }
        return bytes;
    }

    /** Whatever comes next, or null at the end. */
    byte[] some() throws IOException {
        return isEmpty() && !fill() ? null : bytes(end - start);
    }

    static byte[] joined(byte[] head, byte[] body) {
        byte[] both = Arrays.copyOf(head, head.length + body.length);
        System.arraycopy(body, 0, both, head.length, body.length);
        return both;
    }
}
