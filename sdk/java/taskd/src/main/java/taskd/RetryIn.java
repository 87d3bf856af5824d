package taskd;

import java.time.Duration;

/** Thrown by a handler: the next attempt, if there is one, waits at least this long. */
public class RetryIn extends RuntimeException {
    private static final long serialVersionUID = 1;
    private static final Duration DELAY_MAX = Duration.ofDays(3650);

    private final Duration delay;

    public RetryIn(Duration delay) {
        this(delay, "asked for a retry in " + delay, null);
    }

    public RetryIn(Duration delay, String message, Throwable cause) {
        super(message, cause);
        if (delay.isNegative() || delay.compareTo(DELAY_MAX) > 0) {
            throw new IllegalArgumentException("RetryIn takes a delay from 0 to ten years");
        }
        this.delay = delay;
    }

    public Duration delay() {
        return delay;
    }
}
