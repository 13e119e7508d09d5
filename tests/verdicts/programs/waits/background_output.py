"""The shell has ended, but the command that it left running still has its output open."""

import subprocess

from ready import ready

shell = subprocess.Popen("sleep 3600 &", shell=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
shell.wait()
ready()
shell.communicate()
