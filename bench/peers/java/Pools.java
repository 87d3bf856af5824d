package bench;

import java.util.Scanner;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;

/** The JDK's side of bench/executor.c. Answers each line "KIND PRODUCERS JOBS" with jobs a second. */
public class Pools {
    private static final int THREADS = 8;

    private static ExecutorService create(String kind) {
        if (kind.equals("ForkJoinPool"))
            return new ForkJoinPool(THREADS, ForkJoinPool.defaultForkJoinWorkerThreadFactory, null, true);
        var pool = new ThreadPoolExecutor(THREADS, THREADS, 60, TimeUnit.SECONDS, new LinkedBlockingQueue<>());
        pool.prestartAllCoreThreads();
        return pool;
    }

    private static double measure(ExecutorService pool, int producerCount, long jobs) throws InterruptedException {
        // ThreadPoolExecutor counts by itself, so its jobs can be empty.
        var counted = new LongAdder();
        Runnable job = pool instanceof ThreadPoolExecutor ? () -> {} : counted::increment;
        var producers = new Thread[producerCount];
        long began = System.nanoTime();
        for (int i = 0; i < producerCount; i++) {
            long share = (jobs + i) / producerCount;
            producers[i] = new Thread(() -> {
                for (long n = 0; n < share; n++)
                    pool.execute(job);
            });
            producers[i].start();
        }
        for (Thread producer : producers)
            producer.join();
        pool.shutdown();
        pool.awaitTermination(5, TimeUnit.MINUTES);
        long elapsed = System.nanoTime() - began;
        long completed = pool instanceof ThreadPoolExecutor plain ? plain.getCompletedTaskCount() : counted.sum();
        if (completed != jobs)
            throw new IllegalStateException(completed + " of " + jobs + " jobs completed");
        return jobs * 1e9 / elapsed;
    }

    public static void main(String[] arguments) throws InterruptedException {
        var input = new Scanner(System.in);
        while (input.hasNext())
            System.out.println(measure(create(input.next()), input.nextInt(), input.nextLong()));
    }
}
