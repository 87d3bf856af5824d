package taskd;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.SSLSocketFactory;

/**
 * HTTP/1.1 on one kept connection. java.net.http costs several times what taskd spends on a task, and does not say
 * whether a request that failed was ever sent.
 */
final class HttpConnection {
    record Reply(int status, Map<String, String> headers, byte[] body) {
        String header(String name) {
            return headers.getOrDefault(name, "");
        }
    }

    private static final int CONNECT_TIMEOUT_MS = 10_000;
    // Below taskd's own limit and those of common proxies, so that a request does not cross their close.
    private static final long IDLE_MAX_NANOS = TimeUnit.SECONDS.toNanos(4);

    private final SocketChannel channel;
    private final Socket socket;
    private final OutputStream output;
    private final Input input;
    private long idleSince;

    private HttpConnection(SocketChannel channel, Socket socket) throws IOException {
        this.channel = channel;
        this.socket = socket;
        output = socket.getOutputStream();
        input = new Input(socket.getInputStream()::read);
    }

    static HttpConnection open(URI url) throws IOException {
        boolean secure = url.getScheme().equalsIgnoreCase("https");
        int port = url.getPort() >= 0 ? url.getPort() : secure ? 443 : 80;
        IOException failure = null;
        for (InetAddress address : InetAddress.getAllByName(url.getHost())) {
            SocketChannel channel = SocketChannel.open();
            try {
                Socket socket = channel.socket();
                socket.connect(new InetSocketAddress(address, port), CONNECT_TIMEOUT_MS);
                socket.setTcpNoDelay(true);
                return new HttpConnection(channel, secure ? secured(socket, url.getHost(), port) : socket);
            } catch (IOException error) {
                channel.close();
                failure = failure == null ? error : failure;
            }
        }
        throw failure;
    }

    private static Socket secured(Socket plain, String host, int port) throws IOException {
        SSLSocketFactory factory = (SSLSocketFactory) SSLSocketFactory.getDefault();
        SSLSocket socket = (SSLSocket) factory.createSocket(plain, host, port, true);
        SSLParameters parameters = socket.getSSLParameters();
        parameters.setEndpointIdentificationAlgorithm("HTTPS");
        socket.setSSLParameters(parameters);
        socket.setSoTimeout(CONNECT_TIMEOUT_MS);
        socket.startHandshake();
        return socket;
    }

    boolean isOpen() {
        return channel.isOpen();
    }

    /** A submission must not go down a connection that is already closed, since it could not be sent again. */
    boolean isReusable() {
        try {
            if (System.nanoTime() - idleSince > IDLE_MAX_NANOS) {
                return false;
            }
            channel.configureBlocking(false);
            boolean isQuiet = channel.read(ByteBuffer.allocate(1)) == 0;
            channel.configureBlocking(true);
            return isQuiet;
        } catch (IOException error) {
            return false;
        }
    }

    Reply send(byte[] request, int timeoutMs) throws IOException {
        socket.setSoTimeout(timeoutMs);
        boolean isWhole = true;
        try {
            for (int at = 0; at < request.length; at += Input.TRANSFER_MAX) {
                output.write(request, at, Math.min(Input.TRANSFER_MAX, request.length - at));
            }
        } catch (IOException error) {
            // A body that is too large is refused before it is read, so there may be an answer all the same.
            isWhole = false;
        }
        Reply reply;
        try {
            do {
                reply = receive();
            } while (reply.status() < 200);
        } catch (IllegalArgumentException | IndexOutOfBoundsException error) {
            throw new IOException("the answer is not HTTP", error);
        }
        if (!isWhole || !input.isEmpty() || reply.header("connection").equalsIgnoreCase("close")) {
            close();
        }
        idleSince = System.nanoTime();
        return reply;
    }

    private String line() throws IOException {
        return new String(input.line(), ISO_8859_1).trim();
    }

    private Reply receive() throws IOException {
        int status = Integer.parseInt(line(), "HTTP/1.1 ".length(), "HTTP/1.1 200".length(), 10);
        Map<String, String> headers = new HashMap<>();
        for (String line = line(); !line.isEmpty(); line = line()) {
            int colon = line.indexOf(':');
            headers.put(line.substring(0, colon).toLowerCase(Locale.ROOT), line.substring(colon + 1).trim());
        }
        String length = status < 200 || status == 204 ? "0" : headers.get("content-length");
        if (length != null) {
            return new Reply(status, headers, input.bytes(size(length, 10)));
        }
        ByteArrayOutputStream body = new ByteArrayOutputStream();
        if ("chunked".equalsIgnoreCase(headers.get("transfer-encoding"))) {
            receiveChunks(body);
        } else {
            for (byte[] part = input.some(); part != null; part = input.some()) {
                body.writeBytes(part);
            }
            close();
        }
        return new Reply(status, headers, body.toByteArray());
    }

    private void receiveChunks(ByteArrayOutputStream body) throws IOException {
        for (int size = size(line(), 16); size > 0; size = size(line(), 16)) {
            body.writeBytes(input.bytes(size));
            line();
        }
        String trailer;
        do {
            trailer = line();
        } while (!trailer.isEmpty());
    }

    private static int size(String text, int radix) throws IOException {
        int size = Integer.parseInt(text.split(";", 2)[0], radix);
        if (size < 0) {
            throw new IOException("the answer has a bad length");
        }
        return size;
    }

    void close() {
        try {
            channel.close();
        } catch (IOException ignored) {
            // The descriptor is gone either way.
        }
    }
}
