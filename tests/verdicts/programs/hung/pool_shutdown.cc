// A pool's destructor sets the stop flag, forgets to notify, and joins.
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "ready.h"

class Pool {
public:
    Pool() {
        for (int i = 0; i < 3; i++) workers.emplace_back([this] { work(); });
    }

    ~Pool() {
        for (bool all_wait = false; !all_wait; std::this_thread::yield()) {
            std::lock_guard guard(mutex);
            stopping = all_wait = waiting == 3;
        }
        ready();
        for (auto &worker : workers) worker.join();
    }

private:
    void work() {
        std::unique_lock lock(mutex);
        waiting++;
        while (!stopping) wake.wait(lock);  // culprit
    }

    std::mutex mutex;
    std::condition_variable wake;
    std::vector<std::thread> workers;
    int waiting = 0;
    bool stopping = false;
};

int main() {
    Pool pool;
}
