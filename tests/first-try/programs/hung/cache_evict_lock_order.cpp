// A tile cache with a status logger. Bug: insert and evict take the two mutexes in opposite orders.
#include <chrono>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>
#include <atomic>
using namespace std::chrono_literals;
std::mutex index_mutex, arena_mutex;
std::map<int, int> tiles;
std::atomic<int> stored{0};

void insert(int key) {
    std::lock_guard<std::mutex> a(index_mutex);
    std::this_thread::sleep_for(20ms);  // decode
    std::lock_guard<std::mutex> b(arena_mutex);
    tiles[key] = ++stored;
}

void evict() {
    std::lock_guard<std::mutex> a(arena_mutex);
    std::this_thread::sleep_for(20ms);  // write back
    std::lock_guard<std::mutex> b(index_mutex);
    if (!tiles.empty()) tiles.erase(tiles.begin());
}

int main() {
    std::cout << "READY" << std::endl;
    std::thread([] {
        for (;; std::this_thread::sleep_for(2s)) std::cerr << "status: " << stored << " tiles stored\n";
    }).detach();
    std::thread loader([] { for (int i = 0; i < 1000; i++) insert(i); });
    std::thread cleaner([] { for (int i = 0; i < 1000; i++) evict(); });
    loader.join();
    cleaner.join();
}
