// A debug build spins on a flag whose setter swallowed an exception.
#include <atomic>
#include <stdexcept>
#include <thread>

#include "ready.h"

static std::atomic<bool> published;

static void publish() {
    try {
        throw std::runtime_error("no mesh");
        published = true;
    } catch (...) {
    }
}

int main() {
    std::thread(publish).join();
    ready();
    while (!published.load()) std::this_thread::yield();  // culprit
}
