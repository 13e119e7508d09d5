/* A child dies, and what it was to do is still awaited. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "ready.h"

static void start_and_lose(int signal_number) {
    siginfo_t how;
    pid_t child = fork();
    if (!child) raise(signal_number), _exit(3);
    waitid(P_PID, child, &how, WEXITED | WNOWAIT);
}

int main(int count, char **words) {
    const char *mode = words[count - 1];
    int results[2];
    if (pipe(results)) return 1;
    start_and_lose(strcmp(mode, "killed") ? 0 : SIGKILL);
    if (!strcmp(mode, "sibling")) {
        pthread_barrier_t *barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        pthread_barrierattr_t shared;
        pthread_barrierattr_init(&shared);
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(barrier, &shared, 2);
        pid_t survivor = fork();
        if (survivor) return waitpid(survivor, NULL, 0) < 0;
        ready();
        return pthread_barrier_wait(barrier);
    }
    if (!strcmp(mode, "unrelated")) {
        static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        pthread_mutex_lock(&lock);
        ready();
        return pthread_cond_wait(&never, &lock);
    }
    ready();
    return read(results[0], &count, 1);
}
