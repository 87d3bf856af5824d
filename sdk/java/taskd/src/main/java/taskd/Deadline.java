package taskd;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

record Deadline(long nanoTime) {
    static final Duration FOREVER = Duration.ofDays(36_500);

    static Deadline after(Duration duration) {
        return new Deadline(System.nanoTime() + (duration.compareTo(FOREVER) > 0 ? FOREVER : duration).toNanos());
    }

    /** Rounded up, so that a wait of this length outlasts the deadline. */
    long leftMs() {
        return Math.max(0, TimeUnit.NANOSECONDS.toMillis(nanoTime - System.nanoTime() + 999_999));
    }
}
