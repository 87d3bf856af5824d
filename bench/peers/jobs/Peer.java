package bench;

import com.zaxxer.hikari.HikariDataSource;
import java.util.concurrent.atomic.AtomicLong;

/** A library on PostgreSQL. A task counts once its handler has run, a little before the library records that. */
abstract class Peer extends Contestant {
    static final int THREADS = 32;
    private static final AtomicLong COMPLETED = new AtomicLong();
    private static final AtomicLong FIRST_RAN_AT = new AtomicLong();

    static HikariDataSource connect(String url) {
        HikariDataSource source = new HikariDataSource();
        source.setJdbcUrl(url);
        source.setMaximumPoolSize(THREADS * 2);
        return source;
    }

    static void work() {
        FIRST_RAN_AT.compareAndSet(0, System.nanoTime());
        COMPLETED.incrementAndGet();
    }

    abstract void hold();

    abstract void release();

    @Override
    Object carryOut(String verb, double number) throws Exception {
        switch (verb) {
            case "completed":
                return COMPLETED.get();
            case "hold":
                hold();
                return true;
            case "release":
                // The clock starts with the first task, so that the wait for a poll does not count.
                FIRST_RAN_AT.set(0);
                release();
                while (FIRST_RAN_AT.get() == 0) {
                    Thread.sleep(5);
                }
                return FIRST_RAN_AT.get() / 1e9;
            default:
                return super.carryOut(verb, number);
        }
    }
}
