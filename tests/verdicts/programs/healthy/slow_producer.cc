// The consumer is nearly always waiting, because an item comes only ten times a second.
#include <condition_variable>
#include <mutex>
#include <thread>

#include "ready.h"

static std::mutex mutex;
static std::condition_variable has_item;
static int items;

static void produce() {
    for (;;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        std::lock_guard guard(mutex);
        items++;
        has_item.notify_one();
    }
}

int main() {
    std::thread producer(produce);
    ready();
    for (std::unique_lock lock(mutex);; items--) has_item.wait(lock, [] { return items > 0; });
}
