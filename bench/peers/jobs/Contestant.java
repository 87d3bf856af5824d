package bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** What the Java contestants share: each stays up, so that it stays warm, and answers "VERB NUMBER" with JSON. */
abstract class Contestant {
    static final String TEXT = "x".repeat(100);
    private static final int PRODUCERS = 64;
    private static final int BATCH_SIZE = 1000;

    private final ExecutorService producers = Executors.newFixedThreadPool(PRODUCERS);

    abstract void submitOne();

    abstract void submitMany(int count);

    Object carryOut(String verb, double number) throws Exception {
        if (verb.equals("produce")) {
            return produce(number);
        }
        for (int left = (int) number; left > 0; left -= BATCH_SIZE) {
            submitMany(Math.min(left, BATCH_SIZE));
        }
        return (int) number;
    }

    private String produce(double seconds) throws Exception {
        long began = System.nanoTime();
        Callable<Long> producer = () -> {
            long count = 0;
            for (; System.nanoTime() - began < seconds * 1e9; count++) {
                submitOne();
            }
            return count;
        };
        long accepted = 0;
        for (Future<Long> count : producers.invokeAll(Collections.nCopies(PRODUCERS, producer))) {
            accepted += count.get();
        }
        return "{\"began\":" + began / 1e9 + ",\"accepted\":" + accepted + "}";
    }

    void answer() {
        try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = (line + " 0").split(" ");
                System.out.println(carryOut(words[0], Double.parseDouble(words[1])));
            }
        } catch (Exception error) {
            error.printStackTrace();
        }
        System.exit(1);
    }
}
