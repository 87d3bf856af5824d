package bench;

import java.util.concurrent.Semaphore;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.jobrunr.configuration.JobRunr;
import org.jobrunr.jobs.lambdas.JobRequest;
import org.jobrunr.jobs.lambdas.JobRequestHandler;
import org.jobrunr.scheduling.BackgroundJobRequest;
import org.jobrunr.server.BackgroundJobServerConfiguration;
import org.jobrunr.storage.sql.common.SqlStorageProviderFactory;

/**
 * With job requests, which spare it the analysis of lambdas, and its shortest poll interval. It also looks for work
 * whenever a job ends, so a chain of sleeping jobs keeps the poll interval out of the measurement.
 */
public final class WithJobRunr extends Peer {
    public record Request(String text) implements JobRequest {
        @Override
        public Class<Handler> getJobRequestHandler() {
            return Handler.class;
        }
    }

    public static final class Handler implements JobRequestHandler<Request> {
        @Override
        public void run(Request request) throws InterruptedException {
            if (!request.text().isEmpty()) {
                work();
                return;
            }
            AWAKE.release();
            Thread.sleep(20);
            if (keepsAwake) {
                BackgroundJobRequest.enqueue(request);
            }
        }
    }

    private static final Semaphore AWAKE = new Semaphore(0);
    private static volatile boolean keepsAwake;

    private WithJobRunr(DataSource source) {
        JobRunr.configure().useStorageProvider(SqlStorageProviderFactory.using(source))
                .useBackgroundJobServer(BackgroundJobServerConfiguration.usingStandardBackgroundJobServerConfiguration()
                        .andWorkerCount(THREADS).andPollIntervalInSeconds(5))
                .initialize();
    }

    public static void main(String[] arguments) {
        new WithJobRunr(connect(arguments[0])).answer();
    }

    @Override
    Object carryOut(String verb, double number) throws Exception {
        if (!verb.equals("awake")) {
            return super.carryOut(verb, number);
        }
        keepsAwake = number != 0;
        if (keepsAwake) {
            AWAKE.drainPermits();
            BackgroundJobRequest.enqueue(new Request(""));
            AWAKE.acquire();
        }
        return true;
    }

    @Override
    void submitOne() {
        BackgroundJobRequest.enqueue(new Request(TEXT));
    }

    @Override
    void submitMany(int count) {
        BackgroundJobRequest.enqueue(Stream.generate(() -> new Request(TEXT)).limit(count));
    }

    @Override
    void hold() {
        JobRunr.getBackgroundJobServer().pauseProcessing();
    }

    @Override
    void release() {
        JobRunr.getBackgroundJobServer().resumeProcessing();
    }
}
