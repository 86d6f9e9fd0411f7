// Calls, allocation, maps, sorting and arithmetic. The argument is the number of rounds.
'use strict';

class Square {
  constructor(side) { this.side = side; }
  area() { return this.side * this.side; }
}

class Circle {
  constructor(radius) { this.radius = radius; }
  area() { return 3 * this.radius * this.radius; }
}

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const tree = (depth) => (depth ? { left: tree(depth - 1), right: tree(depth - 1) } : null);
const size = (node) => (node ? 1 + size(node.left) + size(node.right) : 0);

function primes(limit) {
  const composite = new Uint8Array(limit);
  let count = 0;
  for (let i = 2; i < limit; i++) {
    if (composite[i]) continue;
    count++;
    for (let j = 2 * i; j < limit; j += i) composite[j] = 1;
  }
  return count;
}

function oneRound(round) {
  const counts = new Map();
  const shapes = [];
  for (let i = 0; i < 20000; i++) {
    const value = (i * 7919 + round) % 5003;
    counts.set(`k${value}`, (counts.get(`k${value}`) || 0) + 1);
    shapes.push(i % 3 ? new Square(value) : new Circle(value));
  }
  shapes.sort((a, b) => a.area() - b.area());
  return counts.size + shapes[100].area() + fibonacci(27) + size(tree(15)) + primes(500000);
}

let total = 0;
for (let round = 0; round < Number(process.argv[2]); round++) total += oneRound(round);
console.log(total);
