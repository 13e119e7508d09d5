import java.util.concurrent.Phaser;

/** Two threads each hold the monitor that the other wants. With an argument, the program only sleeps. */
public class Monitors {
    static final Phaser bothHoldOne = new Phaser(2);

    static void take(Object first, Object second) {
        synchronized (first) {
            bothHoldOne.arriveAndAwaitAdvance();
            if (first.equals("left")) System.out.println("ready");
            synchronized (second) {}
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments.length > 0) {
            System.out.println("ready");
            Thread.sleep(Long.MAX_VALUE);
        }
        new Thread(() -> take("right", "left")).start();
        take("left", "right");
    }
}
