/* How a C or C++ test program talks to its test: one line at a time on standard output. */
#pragma once

#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

/* One write, so that the lines of different threads and ranks never mix. */
#define say(format, ...)                                                          \
    do {                                                                          \
        char line_[512];                                                          \
        int length_ = snprintf(line_, sizeof line_, format "\n", ##__VA_ARGS__);  \
        if (write(STDOUT_FILENO, line_, length_) != length_) _exit(98);           \
    } while (0)

/* Under Yama only an ancestor may look at a process that has not said this. */
#define allow_tracing() prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0)

#define ready() (allow_tracing(), ({ say("ready"); }))

/* The test gets the words from `Target::ready_words`. */
#define ready_with(format, ...) (allow_tracing(), ({ say("ready " format, ##__VA_ARGS__); }))

/* Keeps a function as a frame of its own, under its own name. */
#ifdef __clang__
#define NOINLINE __attribute__((noinline))
#else
#define NOINLINE __attribute__((noipa))
#endif

/* After a call, keeps it from becoming a jump. */
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")
