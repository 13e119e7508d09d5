// A thread that waits for a lock under a template, a virtual call and an inlined method.
#include <mutex>
#include <thread>

#include "ready.h"

namespace grid {

std::mutex lock;

template <typename Cell> NOINLINE void exchange(Cell) {
    ready();
    std::lock_guard<std::mutex> held(lock); // locks
    NO_TAIL_CALL();
}

struct Task {
    virtual void run() = 0;
};

struct Solver : Task {
    __attribute__((always_inline)) void step(int round) {
        exchange(1.0 * round); // calls exchange
        NO_TAIL_CALL();
    }
    NOINLINE void run() override {
        step(3); // calls step
        NO_TAIL_CALL();
    }
};

NOINLINE void work(Task *task) {
    task->run(); // calls run
    NO_TAIL_CALL();
}

} // namespace grid

int main() {
    grid::Solver solver;
    grid::lock.lock();
    std::thread(grid::work, &solver).join();
}
