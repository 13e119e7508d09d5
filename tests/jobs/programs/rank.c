/* Stands in for a rank where MPI itself is not under test, and uses no CPU: `rank TAG [ROLE]`. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "ready.h"

extern char **environ;
static sem_t never;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

NOINLINE void MPI_Allreduce(void) {
    for (;;) sem_wait(&never);
}

NOINLINE static void await_input(void) {
    for (;;) sem_wait(&never);
}

NOINLINE static void work(void) {
    for (volatile double field = 1;;) field = field * 0.999 + 1;
}

/* As setproctitle does: the variables move to the heap, and their old place is wiped. */
static void hide_environment(void) {
    for (char **entry = environ; *entry; entry++) {
        char *old = *entry;
        *entry = strdup(old);
        memset(old, 0, strlen(old));
    }
}

int main(int argc, char **argv) {
    const char *role = argc > 2 ? argv[2] : "";
    pid_t child = 0;
    sem_init(&never, 0, 0);
    if (strcmp(role, "retitled") == 0) hide_environment();
    if (strcmp(role, "parent") == 0 && (child = fork()) == 0) {
        allow_tracing();
        for (;;) pause();
    }
    /* The child's command line is its own, so no pattern for the ranks matches it. */
    int output[2];
    if (strncmp(role, "awaits", 6) == 0 && pipe(output) == 0 && (child = fork()) == 0) {
        execl("/proc/self/exe", "tool", "", "tool", NULL);
    }
    if (strcmp(role, "starts-daemon") == 0) {
        FILE *shell = popen("/proc/$PPID/exe daemon late >/dev/null & echo $!", "r");
        if (fscanf(shell, "%d", &child) != 1 || pclose(shell)) exit(1);
    }
    if (strcmp(role, "tool") == 0) {
        allow_tracing();
        work();
    }
    ready_with("%d %d", getpid(), child);
    if (strcmp(role, "late") == 0) await_input();
    if (strcmp(role, "busy") == 0) work();
    if (strcmp(role, "deadlocked") == 0) pthread_mutex_lock(&held), pthread_mutex_lock(&held);
    if (strcmp(role, "awaits-exit") == 0) wait(NULL);
    if (strcmp(role, "awaits-output") == 0 && (close(output[1]) || read(output[0], &child, 1))) exit(1);
    MPI_Allreduce();
    return 0;
}
