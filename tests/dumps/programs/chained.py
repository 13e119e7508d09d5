"""Dies of an exception that has two others behind it."""

import subprocess


def load() -> None:
    raise subprocess.CalledProcessError(1, "fetch")


def prepare() -> None:
    try:
        load()
    except subprocess.CalledProcessError as error:
        raise RuntimeError("no data") from error


try:
    prepare()
except RuntimeError:
    int("handler")
