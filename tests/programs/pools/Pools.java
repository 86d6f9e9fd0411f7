import java.util.Timer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** The JDK's pools, at rest. With the argument "stuck", two tasks block. */
public class Pools {
    public static void main(String[] args) throws Exception {
        ExecutorService fixed = Executors.newFixedThreadPool(3, task -> new Thread(task, "fixed"));
        for (int i = 0; i < 3; i++) {
            fixed.submit(() -> {}).get();
        }
        Executors.newCachedThreadPool(task -> new Thread(task, "cached")).submit(() -> {}).get();
        Executors.newScheduledThreadPool(1, task -> new Thread(task, "scheduled"))
            .schedule(() -> {}, 1, TimeUnit.HOURS);
        new ForkJoinPool(1).submit(() -> {}).get();
        Timer timer = new Timer("timer");
        if (args.length > 0) {
            CountDownLatch entered = new CountDownLatch(2);
            fixed.submit(() -> {
                entered.countDown();
                return new LinkedBlockingQueue<String>().take();
            });
            fixed.submit(() -> {
                entered.countDown();
                return new CompletableFuture<String>().get();
            });
            entered.await();
        }
        System.out.println("ready");
        System.in.read();
        timer.cancel();
    }
}
