// The main thread waits for paced work: by std::async, or with an argument by a promise.
#include <future>
#include <thread>

#include "ready.h"

static int upload() {
    while (getppid() != -1) usleep(50000);
    return 0;
}

int main(int count, char **) {
    std::promise<int> status;
    auto result = count > 1 ? status.get_future() : std::async(std::launch::async, upload);
    if (count > 1) std::thread([&] { status.set_value(upload()); }).detach();
    ready();
    return result.get();
}
