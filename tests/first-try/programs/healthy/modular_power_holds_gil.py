# A Fermat test of a large number: one pow() call keeps the GIL for minutes and starves the status thread.
import threading
import time


def status():
    while True:
        time.sleep(2)
        print("still testing", flush=True)


candidate = (1 << 132049) - 1
threading.Thread(target=status, daemon=True).start()
print("READY", flush=True)
print("probable prime" if pow(3, candidate - 1, candidate) == 1 else "composite")
