"""Runs each case of a cases.toml under the watchdog, and scores what it does.

Usage: first-try.py HANGPROBE CASES_TOML OUTPUT_DIRECTORY [NAME...]
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tomllib

STALL_SECONDS = 10
WATCH_SECONDS = 18
START_SECONDS = 120
CASES_AT_A_TIME = 3
SCREEN_LINES = 24


@dataclass
class Case:
    name: str
    healthy: bool
    run: str
    build: str = ""
    cause: str = ""
    place: str = ""


@dataclass
class Outcome:
    verdict: str
    is_killed: bool


def await_ready(job: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while b"READY" not in log.read_bytes():
        if job.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the job did not get ready: see {log}")
        time.sleep(0.1)


def watch(hangprobe: str, job: subprocess.Popen[bytes], report: Path) -> Outcome:
    flags = [f"--stall={STALL_SECONDS}s", "--kill", f"--save={report.with_suffix('.rec')}"]
    command = ["nsenter", f"--target={job.pid}", "--net", hangprobe, "watch", str(job.pid), *flags]
    with report.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as watchdog:
        with contextlib.suppress(subprocess.TimeoutExpired):
            watchdog.wait(WATCH_SECONDS)
        watchdog.terminate()
        messages = watchdog.communicate()[1].decode()
    report.with_suffix(".messages").write_text(messages)
    verdicts = [
        line.split()[0] for line in report.read_text().splitlines() if line[:4].isalpha() and line[:4].isupper()
    ]
    return Outcome(verdicts[-1].lower() if verdicts else "no report", "hangprobe: ending the job" in messages)


def try_case(hangprobe: str, programs: Path, output: Path, case: Case) -> Outcome:
    [source] = programs.glob(f"*/{case.name}.*")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    log = output / f"{case.name}.log"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, log.open("wb") as log_file:
        environment = {**os.environ, "SRC": str(source), "PATH": path, "TMPDIR": scratch}
        subprocess.run(case.build, shell=True, check=True, cwd=scratch, env=environment)
        command = ["unshare", "--net", "sh", "-c", f"ip link set lo up; {case.run}"]
        job = subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
        network = None
        try:
            await_ready(job, log)
            network = os.readlink(f"/proc/{job.pid}/ns/net")
            return watch(hangprobe, job, output / f"{case.name}.txt")
        except RuntimeError as error:
            return Outcome(str(error), False)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            end_all_in(network)
            job.wait()


def end_all_in(network: str | None) -> None:
    """Some programs leave their process group, but none leaves its network namespace."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == network:
                os.kill(int(process.name), signal.SIGKILL)


def names_place(report: Path, place: str) -> bool:
    screen = report.read_text().splitlines()[:SCREEN_LINES] if report.exists() else []
    return any(re.search(rf"\b{re.escape(place)}\b", line) for line in screen)


def main() -> None:
    hangprobe, listing, output = (Path(argument).resolve() for argument in sys.argv[1:4])
    names = sys.argv[4:]
    cases = [Case(**fields) for fields in tomllib.loads(listing.read_text())["case"]]
    cases = [case for case in cases if case.name in names or not names]
    output.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(CASES_AT_A_TIME) as pool:
        outcomes = pool.map(lambda case: try_case(str(hangprobe), listing.parent / "programs", output, case), cases)
        for case, outcome in zip(cases, outcomes):
            result = f"{'healthy' if case.healthy else 'hung'}: {outcome.verdict}{', killed' * outcome.is_killed}"
            counts[result] += 1
            if case.place and names_place(output / f"{case.name}.txt", case.place):
                counts["hung: the place is on the first screen"] += 1
            print(f"{case.name:32} {result}", flush=True)
    print()
    for result, count in sorted(counts.items()):
        print(f"{count:3} {result}")


if __name__ == "__main__":
    main()
