/* The other end for client.c. It takes the address to listen on, and how to behave. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <pthread.h>
#include <signal.h>

#include "endpoint.h"
#include "ready.h"

static int listener;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile double total;

/* The client sends no newline. */
static void *read_line(void *client) {
    char byte = 0;
    while (byte != '\n' && read((long)client, &byte, 1) == 1) {}
    return NULL;
}

static void *compute(void *unused) {
    for (;;) total += 1 / (total + 1);
    return unused;
}

static void look_up(void) {
    pthread_mutex_lock(&table_lock);
    pthread_mutex_lock(&table_lock); /* server relocks */
}

int main(int count, char **words) {
    const char *mode = words[count - 1];
    struct endpoint at = endpoint(words[1]);
    listener = socket(at.address.any.sa_family, SOCK_STREAM, 0);
    set_option(listener, SO_RCVBUF, 4096);
    if (is(mode, "drops_packets")) {
        struct sock_filter drop = BPF_STMT(BPF_RET, 0);
        setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop}, sizeof(struct sock_fprog));
    }
    if (bind(listener, &at.address.any, at.length) || listen(listener, 0)) return 1;
    if (is(mode, "queue_full") && connect(socket(at.address.any.sa_family, SOCK_STREAM, 0), &at.address.any, at.length)) return 1;
    ready();
    if (is(mode, "never_accepts") || is(mode, "queue_full") || is(mode, "drops_packets")) sleep(3600);

    long client = accept(listener, NULL, NULL);
    char request[4096];
    pthread_t thread;
    if (is(mode, "reads_line")) read_line((void *)client);
    if (is(mode, "reads_line_in_thread")) pthread_create(&thread, NULL, read_line, (void *)client);
    if (is(mode, "writes")) send_much(client);
    while (is(mode, "reads_slowly") && read(client, request, sizeof request) > 0) usleep(20000);
    if (!is(mode, "reads_line_in_thread") && read(client, request, sizeof request) <= 0) return 1;
    while (is(mode, "writes_slowly") && write(client, "0123456789", 10) > 0) usleep(50000);
    while (is(mode, "says_not_yet") && write(client, "no", 2) > 0 && read(client, request, sizeof request) > 0) {}
    if (is(mode, "computes")) compute(NULL);
    if (is(mode, "computes_in_thread")) pthread_create(&thread, NULL, compute, NULL);
    if (is(mode, "relocks")) look_up();
    if (is(mode, "stops")) raise(SIGSTOP);
    for (;;) accept(listener, NULL, NULL);
}
