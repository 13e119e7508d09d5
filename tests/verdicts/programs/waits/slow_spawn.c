/* The child of posix_spawn waits for a FIFO before it runs its program, and the parent waits for that. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>

#include "ready.h"

int main(void) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "input", O_RDONLY, 0);
    mkfifo("input", 0600);
    if (fork() == 0) pause();
    ready();
    return posix_spawnp(NULL, "true", &actions, NULL, (char *[]){"true", NULL}, NULL);
}
