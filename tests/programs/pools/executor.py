"""A pool of three threads. With `stuck` or `queue`, one of them blocks inside its task."""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(3)
together = threading.Barrier(3)
for future in [pool.submit(together.wait) for _ in range(3)]:
    future.result()

held, entered = threading.Lock(), threading.Event()
held.acquire()
block = {"stuck": held.acquire, "queue": queue.SimpleQueue().get}.get(sys.argv[1])
if block:
    pool.submit(lambda: (entered.set(), block()))
    entered.wait()

print("ready", flush=True)
sys.stdin.read()
