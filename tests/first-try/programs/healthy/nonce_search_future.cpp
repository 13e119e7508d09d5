// An exhaustive search over hash seeds in a tight register-only loop; the main thread waits on a future.
#include <cstdint>
#include <future>
#include <iostream>

static uint64_t smallest_hash(uint64_t count) {
    uint64_t best = ~0ull, x = 88172645463325252ull;
    for (uint64_t i = 0; i < count; i++) {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
        if (x < best) best = x;
    }
    return best;
}

int main() {
    auto result = std::async(std::launch::async, smallest_hash, 200000000000ull);
    std::cout << "READY" << std::endl;
    std::cout << result.get() << "\n";
}
