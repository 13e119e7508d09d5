// The worker swallows an exception, and so never sets the value. The progress line goes on.
#include <future>
#include <string>
#include <thread>

#include "ready.h"

int main() {
    std::promise<int> size;
    std::thread([&] {
        try {
            size.set_value(std::stoi("many"));
        } catch (...) {
        }
    }).join();
    std::thread([] {
        for (;; usleep(50000)) fputs("loading\n", stderr);
    }).detach();
    ready();
    return size.get_future().get();  // culprit
}
