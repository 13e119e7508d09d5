/* outside_waker MODE: waits that no other thread could end, but a child or a signal handler will. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "ready.h"

static int ends[2];
static sem_t child_ended;
static char byte;

static void write_byte(int signal_number) { byte = write(ends[1], "x", 1); }

static void post(int signal_number) { sem_post(&child_ended); }

static void sleeping_child(void) {
    if (fork()) return;
    allow_tracing();
    _exit(sleep(600));
}

static void reading_child(int descriptor) {
    if (fork()) return;
    allow_tracing();
    close(ends[1]);
    _exit(read(descriptor, &byte, 1));
}

static int polled_shared_lock(void) {
    pthread_mutexattr_t shared;
    pthread_mutex_t *lock = mmap(NULL, sizeof *lock, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &shared);
    if (!fork()) {
        allow_tracing();
        pthread_mutex_lock(lock);
        write_byte(0);
        sleep(600);
        _exit(pthread_mutex_unlock(lock));
    }
    if (read(ends[0], &byte, 1) != 1) return 1;
    ready();
    while (pthread_mutex_trylock(lock)) usleep(1000);
    return 0;
}

int main(int argc, char **argv) {
    if (pipe(ends) || sem_init(&child_ended, 0, 0)) return 1;
    if (!strcmp(argv[1], "shared-lock")) return polled_shared_lock();
    if (!strcmp(argv[1], "self-pipe")) {
        signal(SIGCHLD, write_byte);
        int reader = ends[0], writer = ends[1];
        if (!fork()) {
            allow_tracing();
            _exit(close(reader) + close(writer) + sleep(600));
        }
        ready();
        return read(reader, &byte, 1);
    }
    if (!strcmp(argv[1], "semaphore")) {
        signal(SIGCHLD, post);
        sleeping_child();
        ready();
        return sem_wait(&child_ended);
    }
    if (!strcmp(argv[1], "eventfd")) {
        eventfd_t count;
        int events = eventfd(0, 0);
        sleeping_child();
        ready();
        return eventfd_read(events, &count);
    }
    if (!strcmp(argv[1], "fifo")) {
        mkfifo("jobs", 0600);
        reading_child(open("jobs", O_RDWR));
    } else {
        reading_child(ends[0]);
        signal(SIGALRM, write_byte);
        alarm(600);
    }
    ready();
    return wait(NULL) < 0;
}
