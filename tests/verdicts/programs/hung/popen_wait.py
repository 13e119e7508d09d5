"""The classic: wait() on a child whose output nobody reads."""

import subprocess

from ready import ready

child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
ready()
child.wait()  # culprit
