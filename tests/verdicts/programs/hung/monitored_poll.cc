// A worker returns early without counting itself, while a monitor that can be stopped keeps statistics and prints.
#include <atomic>
#include <iostream>
#include <thread>

#include "ready.h"

using namespace std::chrono_literals;

static std::atomic<int> finished, beats;
static std::atomic<bool> stopping;

int main() {
    std::thread monitor([] {
        while (!stopping) {
            std::cerr << "beat " << ++beats << std::endl;
            std::this_thread::sleep_for(100ms);
        }
    });
    for (int i = 0; i < 4; i++) std::thread([i] { finished += i != 2; }).join();
    ready();
    while (finished < 4) std::this_thread::sleep_for(2ms);  // culprit
    stopping = true;
    monitor.join();
}
