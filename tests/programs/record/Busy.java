import java.util.ArrayList;
import java.util.List;

/** Hot loops that get compiled, null checks that fault, garbage and a race. */
public class Busy {
    static int racy;

    static long work(long seed) {
        List<int[]> kept = new ArrayList<>();
        for (int i = 0; i < 400_000; i++) {
            int[] array = i % 100_000 == 99_999 ? null : new int[i % 64 + 1];
            try {
                seed = seed * 31 + array.length + racy++;
            } catch (NullPointerException expected) {
                kept.clear();
            }
            if (i % 50 == 0) kept.add(array);
        }
        return seed;
    }

    public static void main(String[] args) throws InterruptedException {
        Thread other = new Thread(() -> System.out.println(work(System.nanoTime())));
        other.start();
        System.out.println(work(new Object().hashCode()));
        other.join();
        System.gc();
        System.out.println(racy + " done");
    }
}
