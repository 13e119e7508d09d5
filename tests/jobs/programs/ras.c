/* Stands for libnccl: a RAS thread that speaks NCCL's protocol, and a GPU that never finishes.
 *
 * It answers STATUS with the file RAS_STATUS, and adds each line that it gets to the file RAS_LOG. RAS_MODE is
 * `old` for a release with no JSON, `slow` for an answer that never ends, and `foreign` for another server. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>

#include "ready.h"

static int is_mode(const char *mode) { return !strcmp(getenv("RAS_MODE"), mode); }

static void reply(int client, const char *text) { send(client, text, strlen(text), MSG_NOSIGNAL); }

static void send_status(int client) {
    while (is_mode("slow") && send(client, " ", 1, MSG_NOSIGNAL) == 1) usleep(100000);
    int file = open(getenv("RAS_STATUS"), O_RDONLY);
    while (!is_mode("slow") && sendfile(client, file, NULL, 1 << 20) > 0) continue;
    close(file);
}

static void serve(int client) {
    FILE *commands = fdopen(client, "r");
    int log = open(getenv("RAS_LOG"), O_WRONLY | O_APPEND);
    for (char line[1024]; fgets(line, sizeof line, commands);) {
        dprintf(log, "%s", line);
        if (is_mode("foreign")) {
            reply(client, "HTTP/1.1 400 Bad Request\r\n\r\n");
        } else if (!strncmp(line, "CLIENT PROTOCOL ", 16)) {
            reply(client, "SERVER PROTOCOL 2\n");
        } else if (!strncmp(line, "TIMEOUT ", 8) || (!strcmp(line, "SET FORMAT json\n") && !is_mode("old"))) {
            reply(client, "OK\n");
        } else if (!strcmp(line, "STATUS\n") || !strcmp(line, "VERBOSE STATUS\n")) {
            send_status(client);
            break;
        } else {
            dprintf(client, "ERROR: Unknown command %s", line);
        }
    }
    close(log);
    fclose(commands);
}

static void *rasThreadMain(void *listener) {
    for (;;) serve(accept((long)listener, NULL, NULL));
    return NULL;
}

void start_ras(void) {
    const char *given = getenv("NCCL_RAS_ADDR");
    struct sockaddr_in address = {AF_INET, htons(given ? atoi(strchr(given, ':') + 1) : 28028), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) abort();
    pthread_create(&(pthread_t){0}, NULL, rasThreadMain, (void *)(long)listener);
}

NOINLINE void cudaStreamSynchronize(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&finished, &lock);
}
