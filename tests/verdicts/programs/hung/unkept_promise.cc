// The worker swallows an exception, and so never sets the value.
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
    ready();
    return size.get_future().get();  // culprit
}
