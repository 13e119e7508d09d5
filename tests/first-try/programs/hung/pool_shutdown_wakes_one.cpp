// A thread pool shuts down after its work. Bug: the destructor calls notify_one where it needs notify_all.
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <thread>
#include <vector>

struct Pool {
    std::mutex mutex;
    std::condition_variable wake;
    std::vector<std::thread> threads;
    int tasks = 0;
    bool stopping = false;
    Pool() { for (int i = 0; i < 4; i++) threads.emplace_back(&Pool::work, this); }
    void work() {
        std::unique_lock<std::mutex> lock(mutex);
        for (;;) {
            wake.wait(lock, [&] { return stopping || tasks; });
            if (!tasks) return;
            tasks--;
        }
    }
    void submit() { std::lock_guard<std::mutex> lock(mutex); tasks++; wake.notify_one(); }
    ~Pool() {
        { std::lock_guard<std::mutex> lock(mutex); stopping = true; }
        wake.notify_one();
        for (auto &thread : threads) thread.join();
    }
};

int main() {
    Pool pool;
    for (int i = 0; i < 100; i++) pool.submit();
    std::this_thread::sleep_for(std::chrono::seconds(2));
    std::cout << "READY" << std::endl;
}
