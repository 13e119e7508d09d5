"""Three threads compute, each mostly waiting for the GIL, and the main thread joins them."""

import threading

from ready import ready


class Counter:
    count = 0

    def run(self):
        while self.count >= 0:
            self.count += 1


threads = [threading.Thread(target=Counter().run) for _ in range(3)]
for thread in threads:
    thread.start()
ready()
threads[0].join()
