package bench;

import com.github.kagkarlsson.scheduler.Scheduler;
import com.github.kagkarlsson.scheduler.task.TaskInstance;
import com.github.kagkarlsson.scheduler.task.helper.OneTimeTask;
import com.github.kagkarlsson.scheduler.task.helper.Tasks;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.UUID;
import java.util.stream.Stream;
import javax.sql.DataSource;

/** With lock-and-fetch, its way of polling for high throughput. It deletes a task that is done. */
public final class WithDbScheduler extends Peer {
    private static final String SCHEMA = """
            CREATE TABLE scheduled_tasks (
                task_name text, task_instance text, PRIMARY KEY (task_name, task_instance),
                task_data bytea, priority smallint, version bigint NOT NULL, consecutive_failures int,
                picked boolean NOT NULL, picked_by text, execution_time timestamptz NOT NULL,
                last_heartbeat timestamptz, last_success timestamptz, last_failure timestamptz);
            CREATE INDEX ON scheduled_tasks (execution_time);
            CREATE INDEX ON scheduled_tasks (last_heartbeat)""";

    private final OneTimeTask<String> task = Tasks.oneTime("length", String.class).execute((it, context) -> work());
    private final Scheduler scheduler;

    private WithDbScheduler(DataSource source) throws SQLException {
        try (Connection connection = source.getConnection()) {
            connection.createStatement().execute(SCHEMA);
        }
        scheduler = Scheduler.create(source, task).threads(THREADS).pollUsingLockAndFetch(4, 20)
                .pollingInterval(Duration.ofMillis(100)).build();
        scheduler.start();
    }

    public static void main(String[] arguments) throws SQLException {
        new WithDbScheduler(connect(arguments[0])).answer();
    }

    private TaskInstance<String> instance() {
        return task.instance(UUID.randomUUID().toString(), TEXT);
    }

    @Override
    void submitOne() {
        scheduler.scheduleIfNotExists(instance(), Instant.now());
    }

    @Override
    void submitMany(int count) {
        scheduler.scheduleBatch(Stream.<TaskInstance<?>>generate(this::instance).limit(count), Instant.now());
    }

    @Override
    void hold() {
        scheduler.pause();
    }

    @Override
    void release() {
        scheduler.resume();
    }
}
