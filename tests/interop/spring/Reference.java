package interop;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.jvm.ExecutorServiceMetrics;
import java.util.concurrent.Executor;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;

/** A Spring Boot application with a busy pool and one schedule of each kind. */
@Configuration
@EnableAutoConfiguration
@EnableScheduling
public class Reference {
    public static void main(String[] arguments) {
        SpringApplication.run(Reference.class, arguments);
    }

    @Bean
    ApplicationRunner fillPool(ThreadPoolTaskExecutor pool, MeterRegistry registry) {
        Executor timed = ExecutorServiceMetrics.monitor(registry, pool.getThreadPoolExecutor(),
                "applicationTaskExecutor");
        return arguments -> {
            for (int i = 0; i < 5; i++)
                timed.execute(Reference::block);
        };
    }

    private static void block() {
        try {
            Thread.sleep(3_600_000);
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
    }

    @Scheduled(cron = "0 0 3 * * *")
    public void nightly() {}

    @Scheduled(fixedRate = 3_600_000)
    public void hourly() {}

    @Scheduled(fixedDelay = 5_000)
    public void poll() {
        throw new IllegalStateException("no input");
    }
}
