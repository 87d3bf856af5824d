package bench;

import java.io.IOException;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.concurrent.CompletableFuture;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;

/** Hands each request's body to Spring Boot's own executor. */
@SpringBootApplication
@RestController
public class Tasks {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    private final AsyncTaskExecutor executor;

    Tasks(@Qualifier("applicationTaskExecutor") AsyncTaskExecutor executor) {
        this.executor = executor;
    }

    /** Computes for as many microseconds of CPU time as the payload starts with, if any. */
    private static ResponseEntity<Void> handle(byte[] payload) {
        long micros = 0;
        for (int i = 0; i < payload.length && Character.isDigit(payload[i]); i++) {
            micros = micros * 10 + payload[i] - '0';
        }
        if (micros > 0) {
            long end = THREADS.getCurrentThreadCpuTime() + micros * 1000;
            while (THREADS.getCurrentThreadCpuTime() < end) {
                Thread.onSpinWait();
            }
        }
        return ResponseEntity.ok().build();
    }

    @PostMapping("/tasks")
    ResponseEntity<Void> submit(InputStream body) throws IOException {
        byte[] payload = body.readAllBytes();
        executor.execute(() -> handle(payload));
        return ResponseEntity.accepted().build();
    }

    @PostMapping("/wait")
    CompletableFuture<ResponseEntity<Void>> submitAndWait(InputStream body) throws IOException {
        byte[] payload = body.readAllBytes();
        return executor.submitCompletable(() -> handle(payload));
    }

    public static void main(String[] arguments) {
        SpringApplication.run(Tasks.class, arguments);
    }
}
