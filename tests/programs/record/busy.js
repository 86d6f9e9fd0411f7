// Code that gets optimised and deoptimised, WebAssembly, a worker and the thread pool.
const { Worker, isMainThread, parentPort } = require("worker_threads");

function work(items) {
  let sum = 0;
  for (let i = 0; i < 2e6; i++) sum = (sum + items[i % items.length] * Math.random()) % 1e9;
  return sum;
}

if (isMainThread) {
  const answer = "0061736d010000000105016000017f03020100070501016600000a06010400412a0b";
  const { f } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(answer, "hex"))).exports;
  console.log(work([1, 2, 3]), work([1.5, "2"]), f(), /(a+)+b/.test("a".repeat(18)), Date.now());
  new Worker(__filename).on("message", (value) =>
    require("crypto").randomBytes(8, (_, bytes) => console.log(value, bytes, "done")),
  );
} else {
  parentPort.postMessage(work([4]));
}
