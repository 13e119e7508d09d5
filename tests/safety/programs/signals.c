/* signals COUNT: after a line of input, sends numbered real-time signals to a busy thread and checks each one.
 * With COUNT 0 it goes on, and answers each further line. It prints "SENT RECEIVED OUT_OF_ORDER BREAKPOINTS". */
#define _GNU_SOURCE
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "ready.h"

static atomic_int received, out_of_order, receiver_tid, flushed, never;

static void take(int signal, siginfo_t *info, void *context) {
    if (info->si_value.sival_int < 0) flushed = 1;
    else out_of_order += info->si_value.sival_int != received++;
}

/* The name is that of a wait, so hangprobe sets a breakpoint on its return. */
NOINLINE int cudaDeviceSynchronize(void) {
    while (!never) {}
    return 0;
}

static void *receive(void *unused) {
    receiver_tid = gettid();
    return (void *)(long)(cudaDeviceSynchronize() + 1);
}

/* How many of the processor's breakpoints are free on the busy thread. */
static int free_breakpoints(void) {
    struct perf_event_attr event = {.type = PERF_TYPE_BREAKPOINT, .size = sizeof event, .bp_type = HW_BREAKPOINT_W,
        .bp_addr = (long)&never, .bp_len = 4, .exclude_kernel = 1, .exclude_hv = 1};
    int opened[32], count = 0;
    while (count < 32 && (opened[count] = syscall(SYS_perf_event_open, &event, receiver_tid, -1, -1, 0)) >= 0) count++;
    for (int index = 0; index < count; index++) close(opened[index]);
    return count;
}

static void send(pthread_t receiver, int number) {
    while (pthread_sigqueue(receiver, SIGRTMIN + 3, (union sigval){number})) usleep(100);
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]), sent = 0;
    pthread_t receiver;
    sigaction(SIGRTMIN + 3, &(struct sigaction){.sa_sigaction = take, .sa_flags = SA_SIGINFO}, NULL);
    pthread_create(&receiver, NULL, receive, NULL);
    while (!receiver_tid) usleep(100);
    ready_with("%d", receiver_tid);
    while (read(0, &(char){0}, 1) > 0) {
        while (count ? sent < count : !poll(&(struct pollfd){0, POLLIN}, 1, 0)) {
            send(receiver, sent++);
            if (sent % 4 == 0) usleep(20);
        }
        flushed = 0;
        send(receiver, -1);
        while (!flushed) usleep(100);
        say("%d %d %d %d", sent, received, out_of_order, free_breakpoints());
    }
}
