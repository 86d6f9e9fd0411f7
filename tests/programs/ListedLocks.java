import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;

/** Deadlocks a monitor against a ReentrantLock, beside a thread in Object.wait. */
public class ListedLocks {
    static final Object monitor = new Object(), signal = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static final CountDownLatch bothHold = new CountDownLatch(2);

    static void meet() {
        bothHold.countDown();
        while (bothHold.getCount() > 0) Thread.yield();
    }

    static void monitorFirst() {
        synchronized (monitor) {
            meet();
            lock.lock();
        }
    }

    static void lockFirst() {
        lock.lock();
        meet();
        synchronized (monitor) {
            lock.unlock();
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread first = new Thread(ListedLocks::monitorFirst, "monitor first");
        Thread second = new Thread(ListedLocks::lockFirst, "lock first");
        first.start();
        second.start();
        while (first.getState() != Thread.State.WAITING || second.getState() != Thread.State.BLOCKED)
            Thread.sleep(10);
        System.out.println("ready");
        synchronized (signal) {
            signal.wait();
        }
    }
}
