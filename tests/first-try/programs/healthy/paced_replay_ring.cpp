// Replays detector frames at their recorded pace into a busy-polling, low-latency consumer.
#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

std::atomic<int> published{0};
int frames[100];

void consume() {
    long sum = 0;
    for (int next = 0; next < 100; next++) {
        while (published.load(std::memory_order_acquire) <= next) {}
        sum += frames[next];
    }
    std::cout << sum << "\n";
}

int main() {
    std::thread consumer(consume);
    std::cout << "READY" << std::endl;
    for (int i = 0; i < 100; i++) {
        std::this_thread::sleep_for(std::chrono::seconds(2));
        frames[i] = i * i;
        published.store(i + 1, std::memory_order_release);
    }
    consumer.join();
}
