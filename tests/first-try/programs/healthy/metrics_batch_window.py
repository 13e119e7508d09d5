# A metrics shipper flushes on a timer every 150 s; the main thread waits for the last flush before it exits.
import json
import queue
import threading

pending = queue.Queue()
stop = threading.Event()


def shipper():
    while not stop.wait(150):
        with open("metrics.jsonl", "a") as out:
            while not pending.empty():
                out.write(json.dumps(pending.get()) + "\n")
                out.flush()
                pending.task_done()


thread = threading.Thread(target=shipper)
thread.start()
for step in range(100):
    pending.put({"step": step, "loss": 1 / (step + 1)})
print("READY", flush=True)
pending.join()
stop.set()
thread.join()
