/* What client.c and server.c share. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
        struct sockaddr_un local;
    } address;
    socklen_t length;
};

static int is(const char *mode, const char *name) { return strcmp(mode, name) == 0; }

/* An IP address stands for its port 4711, and anything else is the path of a Unix socket. */
static struct endpoint endpoint(const char *text) {
    struct sockaddr_in four = {AF_INET, htons(4711)};
    struct sockaddr_in6 six = {AF_INET6, htons(4711)};
    struct sockaddr_un local = {AF_UNIX};
    if (inet_pton(AF_INET, text, &four.sin_addr)) return (struct endpoint){{.four = four}, sizeof four};
    if (inet_pton(AF_INET6, text, &six.sin6_addr)) return (struct endpoint){{.six = six}, sizeof six};
    strncpy(local.sun_path, text, sizeof local.sun_path - 1);
    return (struct endpoint){{.local = local}, sizeof local};
}

static void set_option(int socket, int option, int value) { setsockopt(socket, SOL_SOCKET, option, &value, sizeof value); }

/* In one call, which outlasts any test. */
static void send_much(int socket) { send(socket, calloc(1, 1 << 28), 1 << 28, 0); }
