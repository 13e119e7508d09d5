/* Stands in for a driver that never answers.
 *
 * A seccomp filter refers one ioctl request to a supervisor, and the supervisor gives no reply. So the caller sleeps
 * in the kernel, in a real ioctl, under the real frames of whatever library made the call. No device sees it.
 * Needs _GNU_SOURCE. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline long refer_to_supervisor(unsigned request, unsigned flags) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, request, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long referrals = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &filter);
    if (referrals < 0) {
        perror("seccomp");
        _exit(97);
    }
    return referrals;
}

/* From now on the request sleeps in state S, in this thread and those that it starts. */
static inline void park_ioctl(unsigned request) {
    refer_to_supervisor(request, 0);
}

static inline void do_nothing(int signal) {}

/* Once the supervisor has taken a referral, any signal turns the caller's sleep into one that only SIGKILL ends. */
static inline void *take_and_signal(void *referrals) {
    struct seccomp_notif referral;
    do memset(&referral, 0, sizeof referral);
    while (syscall(SYS_ioctl, referrals, SECCOMP_IOCTL_NOTIF_RECV, &referral) && (errno == EINTR || errno == ENOENT));
    signal(SIGURG, do_nothing);
    syscall(SYS_tgkill, getpid(), referral.pid, SIGURG);
    return NULL;
}

/* The next such request sleeps in state D, where ptrace cannot stop it. A thread named "supervisor" lives till then. */
static inline void wedge_ioctl(unsigned request) {
    pthread_t supervisor;
    long referrals = refer_to_supervisor(request, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    pthread_create(&supervisor, NULL, take_and_signal, (void *)referrals);
    pthread_setname_np(supervisor, "supervisor");
}
