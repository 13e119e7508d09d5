/* A simulation checkpoints from a timer signal. Bug: the handler takes the mutex that the interrupted step holds. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static double state = 0.3;

static void checkpoint(int signo) {
    pthread_mutex_lock(&state_lock);
    FILE *out = fopen("state.ckpt", "w");
    fprintf(out, "%d %.17g\n", signo, state);
    fclose(out);
    pthread_mutex_unlock(&state_lock);
}

static void advance(void) {
    pthread_mutex_lock(&state_lock);
    for (int i = 0; i < 50000000; i++) state = 3.9 * state * (1 - state);
    pthread_mutex_unlock(&state_lock);
}

int main(void) {
    signal(SIGALRM, checkpoint);
    puts("READY");
    fflush(stdout);
    ualarm(400000, 0);
    for (int step = 0; step < 100; step++) advance();
    printf("%g\n", state);
}
