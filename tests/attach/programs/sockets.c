/* The main thread waits for bytes that its own peer never sends. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "ready.h"

int main(void) {
    struct sockaddr_in address = {AF_INET, htons(4711), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 1)) abort();
    if (connect(client, (void *)&address, sizeof address)) abort();
    ready();
    return recv(client, &(char){0}, 1, 0);
}
