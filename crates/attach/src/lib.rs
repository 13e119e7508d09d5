//! All that touches a live process: /proc, ptrace, memory reads and perf events.
