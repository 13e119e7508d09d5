"""Each turn of the loop waits for a child. The library polls for that, which says nothing of the loop's progress."""

import subprocess

from ready import ready

for _ in range(100):
    child = subprocess.Popen(["sleep", "3000"])
    ready()
    child.wait(timeout=3600)
