// Three workers are each held to 20 requests a second, and the wake-up at their end is a bare system call.
#include <latch>
#include <thread>
#include <vector>

#include "ready.h"

int main(int count, char **) {
    std::latch done(3);
    std::vector<std::jthread> workers;
    for (int worker = 0; worker < 3; worker++) {
        workers.emplace_back([&done, files = 100000 * count] {
            for (int file = 0; file < files; file++) std::this_thread::sleep_for(std::chrono::milliseconds(50));
            done.count_down();
        });
    }
    ready();
    done.wait();
}
