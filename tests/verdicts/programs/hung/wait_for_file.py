"""A rank waits for a file that the rank which failed was to write."""

import os
import time

from ready import ready


def wait_for_download(path):
    while not os.path.exists(path):
        time.sleep(0.05)  # culprit


ready()
wait_for_download("dataset/.complete")
