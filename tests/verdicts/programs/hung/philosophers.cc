// Five threads each hold one mutex and want the next.
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

#include "ready.h"

static std::mutex forks[5];
static std::latch seated(5);

static void dine(int seat) {
    std::lock_guard left(forks[seat]);
    seated.arrive_and_wait();
    std::lock_guard right(forks[(seat + 1) % 5]);  // culprit
}

int main() {
    std::vector<std::jthread> diners;
    for (int seat = 0; seat < 5; seat++) diners.emplace_back(dine, seat);
    seated.wait();
    ready();
}
