//! Reads CPython's frames, threads and GIL from outside.
