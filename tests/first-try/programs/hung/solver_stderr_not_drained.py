# Runs a solver and parses its output line by line. Bug: stderr is also a pipe, and nothing reads it.
import subprocess

SOLVER = 'BEGIN { for (i = 0; i < 20000; i++) { print "warning: poor cell", i > "/dev/stderr"; s += i }; print s }'


def run_solver():
    child = subprocess.Popen(["awk", SOLVER], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    print("READY", flush=True)
    values = [float(line) for line in child.stdout]
    if child.wait():
        raise RuntimeError(child.stderr.read())
    return values


print(run_solver())
