// Two threads hand a token back and forth by spinning on it.
#include <atomic>
#include <thread>

#include "ready.h"

static std::atomic<long> turn;

static void play(long mine) {
    for (;; mine += 2) {
        while (turn.load() != mine) {}
        turn = mine + 1;
    }
}

int main() {
    std::thread other(play, 1);
    ready();
    play(0);
}
