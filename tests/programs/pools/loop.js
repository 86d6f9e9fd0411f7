// An event loop with its pools started. Given a FIFO, one libuv worker blocks in opening it.
const fs = require("fs");

if (process.argv[2]) fs.open(process.argv[2], "r", () => {});
fs.stat("/", () => console.log("ready"));
process.stdin.resume();
