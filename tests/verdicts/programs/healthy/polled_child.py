"""A wrapper polls a child that is in a long back-off."""

import subprocess
import time

from ready import ready

child = subprocess.Popen(["sleep", "3600"])
ready()
while child.poll() is None:
    time.sleep(0.05)
