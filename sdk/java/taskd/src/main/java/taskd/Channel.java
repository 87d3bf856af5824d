package taskd;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.Map;

/**
 * A connection from taskd, in the messages of docs/protocol.md. It waits in selectors, because an interrupt would
 * close a channel that blocks. One thread may receive while others send.
 */
final class Channel implements Closeable {
    record Message(String verb, JsonNode fields, byte[] body) {
        String text() {
            return new String(body, UTF_8);
        }
    }

    private final SocketChannel socket;
    private final Selector readable;
    private final Input input = new Input(this::read);

    Channel(SocketChannel socket) throws IOException {
        this.socket = socket;
        socket.configureBlocking(false);
        readable = Selector.open();
        socket.register(readable, SelectionKey.OP_READ);
    }

    private static void await(Selector selector) throws IOException {
        boolean wasInterrupted = Thread.interrupted();
        selector.select(key -> { });
        if (wasInterrupted) {
            Thread.currentThread().interrupt();
        }
    }

    private int read(byte[] into, int offset, int length) throws IOException {
        int count;
        do {
            await(readable);
            count = socket.read(ByteBuffer.wrap(into, offset, length));
        } while (count == 0);
        return count;
    }

    Message receive() throws IOException {
        byte[] line = input.line();
        int at = 0;
        while (line[at] != ' ') {
            at++;
        }
        String verb = new String(line, 0, at, UTF_8);
        int size = 0;
        while (line[++at] != ' ') {
            size = size * 10 + line[at] - '0';
        }
        return new Message(verb, Json.parse(line, at), input.bytes(size));
    }

    synchronized void send(String verb, Map<String, ?> fields, byte[] body) throws IOException {
        String line = verb + " " + body.length + (fields.isEmpty() ? "\n" : " " + Json.text(fields) + "\n");
        byte[] message = Input.joined(line.getBytes(UTF_8), body);
        for (int at = 0; at < message.length;) {
            int count = socket.write(ByteBuffer.wrap(message, at, Math.min(message.length - at, Input.TRANSFER_MAX)));
            if (count == 0) {
                try (Selector writable = Selector.open()) {
                    socket.register(writable, SelectionKey.OP_WRITE);
                    await(writable);
                }
            }
            at += count;
        }
    }

    @Override
    public void close() throws IOException {
        try (socket) {
            readable.close();
        }
    }
}
