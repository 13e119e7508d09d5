// The main thread waits for a worker that takes a batch every 50 ms: by a count, or with an argument by a condition.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "ready.h"

using namespace std::chrono_literals;

struct Job {
    std::mutex mutex;
    std::condition_variable finished;
    std::atomic<int> batches{0};

    void finish() {
        std::lock_guard guard(mutex);
        finished.notify_all();
    }
};

int main(int count, char **) {
    Job job;
    std::thread worker([&] {
        for (; job.batches < 100000; job.batches++) std::this_thread::sleep_for(50ms);
        job.finish();
    });
    ready();
    if (count > 1) {
        std::unique_lock lock(job.mutex);
        job.finished.wait(lock, [&] { return job.batches == 100000; });
    }
    while (job.batches < 100000) std::this_thread::sleep_for(2ms);
    worker.join();
}
