import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Calls, allocation, maps, sorting and arithmetic. The argument is the number of rounds. */
public class Work {
    interface Shape {
        int area();
    }

    record Square(int side) implements Shape {
        public int area() { return side * side; }
    }

    record Circle(int radius) implements Shape {
        public int area() { return 3 * radius * radius; }
    }

    record Node(Node left, Node right) {}

    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    static Node tree(int depth) {
        return depth == 0 ? null : new Node(tree(depth - 1), tree(depth - 1));
    }

    static int size(Node node) {
        return node == null ? 0 : 1 + size(node.left) + size(node.right);
    }

    static int primes(int limit) {
        boolean[] composite = new boolean[limit];
        int count = 0;
        for (int i = 2; i < limit; i++) {
            if (composite[i]) continue;
            count++;
            for (int j = 2 * i; j < limit; j += i) composite[j] = true;
        }
        return count;
    }

    static long oneRound(int round) {
        Map<String, Integer> counts = new HashMap<>();
        List<Shape> shapes = new ArrayList<>();
        for (int i = 0; i < 20000; i++) {
            int value = (i * 7919 + round) % 5003;
            counts.merge("k" + value, 1, Integer::sum);
            shapes.add(i % 3 > 0 ? new Square(value) : new Circle(value));
        }
        shapes.sort(Comparator.comparingInt(Shape::area));
        return counts.size() + shapes.get(100).area() + fibonacci(27) + size(tree(15))
            + primes(500000);
    }

    public static void main(String[] arguments) {
        long total = 0;
        for (int round = 0; round < Integer.parseInt(arguments[0]); round++)
            total += oneRound(round);
        System.out.println(total);
    }
}
