/* A fault while the log's lock is held, and a crash handler that logs. */
#include <signal.h>

#include "heartbeat.h"

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;

NOINLINE static void log_value(volatile int *value) {
    pthread_mutex_lock(&log_lock);
    fprintf(stderr, "%d\n", *value); /* culprit */
    pthread_mutex_unlock(&log_lock);
}

static void on_crash(int signal) {
    log_value(&signal);
    _exit(1);
}

int main(void) {
    start_heartbeat();
    signal(SIGSEGV, on_crash);
    ready();
    log_value(NULL);
}
