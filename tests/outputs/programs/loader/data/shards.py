import queue


class ShardSet:
    def __init__(self):
        self.fetched = queue.Queue()

    def __getitem__(self, index):
        print("ready", flush=True)
        return self.fetched.get()  # waits
