/* A pre-forking lookup server with no clients yet: workers take turns in accept and the parent reaps them. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

static void serve(int listener) {
    int lock = open("accept.lock", O_CREAT | O_RDWR, 0600);
    for (;;) {
        flock(lock, LOCK_EX);
        int client = accept(listener, NULL, NULL);
        flock(lock, LOCK_UN);
        dprintf(client, "value 42\n");
        close(client);
    }
}

int main(void) {
    struct sockaddr_in at = {AF_INET, htons(8014), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&at, sizeof at) || listen(listener, 16)) return 1;
    for (int i = 0; i < 3; i++)
        if (fork() == 0) serve(listener);
    puts("READY");
    fflush(stdout);
    while (wait(NULL) > 0)
        if (fork() == 0) serve(listener);
}
