/* Two transfers lock the same two accounts in opposite orders. */
#include "heartbeat.h"

static struct account {
    pthread_mutex_t lock;
    long balance;
} accounts[2];
static pthread_barrier_t both_started;

NOINLINE static void transfer(struct account *from, struct account *to) {
    pthread_mutex_lock(&from->lock);
    pthread_barrier_wait(&both_started);
    pthread_mutex_lock(&to->lock); /* culprit */
    from->balance -= 10;
    to->balance += 10;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static void *teller(void *first) {
    transfer(&accounts[(long)first], &accounts[1 - (long)first]);
    return NULL;
}

int main(void) {
    pthread_t tellers[2];
    start_heartbeat();
    pthread_barrier_init(&both_started, NULL, 3);
    for (long i = 0; i < 2; i++) pthread_create(&tellers[i], NULL, teller, (void *)i);
    pthread_barrier_wait(&both_started);
    ready();
    return pthread_join(tellers[0], NULL);
}
