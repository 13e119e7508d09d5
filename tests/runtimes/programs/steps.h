/* Takes four ranks through named steps. At each, rank 1 goes on at once, and the others sleep until SIGUSR1. */
#pragma once

#include <signal.h>

#include "ready.h"

static sigset_t release;

/* Ahead of any thread that the library starts. */
__attribute__((constructor)) static void block_release(void) {
    sigaddset(&release, SIGUSR1);
    sigprocmask(SIG_BLOCK, &release, NULL);
}

static void sleep_until_released(int rank) {
    int signal;
    if (rank != 1) sigwait(&release, &signal);
}

void begin_steps(int rank) {
    ready_with("%d %d", rank, getpid());
    sleep_until_released(rank);
}

void announce_step(const char *name, int rank) {
    say("step %s", name);
    sleep_until_released(rank);
}
