// pool THREADS BUSY: a process of THREADS threads, each about 25 frames deep, of which BUSY compute and the rest sleep.
//
// A line of input is answered with the time, the rounds that the busy threads have done, and how long they have seen
// themselves stopped. Times are in nanoseconds.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <pthread.h>
#include <sys/resource.h>

#include "ready.h"

namespace pool {

struct alignas(64) Task {
    bool busy;
    int number;
    std::atomic<long> rounds, stopped;
};

std::atomic<int> arrived;

long now() {
    return std::chrono::steady_clock::now().time_since_epoch().count();
}

long sleeps() {
    rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// A round takes about a microsecond. One that took longer was stopped if it left the CPU other than by preemption.
NOINLINE void compute(Task &task) {
    unsigned long state = task.number;
    for (long round = 1, start = now(), slept = sleeps();; round++) {
        for (int step = 0; step < 500; step++) {
            state = state * 6364136223846793005 + 1;
            __asm__ volatile("" : "+r"(state));
        }
        long end = now();
        if (end - start > 4000) {
            long total = sleeps();
            // A stop since `end` is in the count too, so read the clock again.
            if (total != slept) task.stopped += (end = now()) - start;
            slept = total;
        }
        start = end;
        task.rounds.store(round, std::memory_order_relaxed);
    }
}

NOINLINE void park() {
    std::mutex mutex;
    std::condition_variable work;
    std::unique_lock<std::mutex> lock(mutex);
    work.wait(lock, [] { return arrived < 0; });
}

template <int Kind, int Depth> NOINLINE void stage(Task &task);

template <int Kind, int Depth> __attribute__((always_inline)) inline void dispatch(Task &task) {
    if constexpr (Depth > 0) {
        stage<Kind, Depth - 1>(task);
    } else {
        arrived++;
        task.busy ? compute(task) : park();
    }
}

template <int Kind, int Depth> NOINLINE void stage(Task &task) {
    dispatch<Kind, Depth>(task);
    NO_TAIL_CALL();
}

template <int Kind> void *worker(void *task) {
    stage<Kind, 18>(*static_cast<Task *>(task));
    return nullptr;
}

// A real job of 111 threads had nine different stacks.
void *(*const workers[])(void *) = {worker<0>, worker<1>, worker<2>, worker<3>, worker<4>, worker<5>, worker<6>, worker<7>};

}  // namespace pool

int main(int, char **argv) {
    int others = atoi(argv[1]) - 1, busy = atoi(argv[2]);
    auto tasks = new pool::Task[others]();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    for (int number = 0; number < others; number++) {
        pthread_t thread;
        tasks[number].busy = number < busy;
        tasks[number].number = number;
        if (pthread_create(&thread, &attributes, pool::workers[number % 8], &tasks[number])) return 1;
    }
    while (pool::arrived < others) sched_yield();
    ready();
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        long rounds = 0, stopped = 0;
        for (int number = 0; number < busy; number++) {
            rounds += tasks[number].rounds;
            stopped += tasks[number].stopped;
        }
        say("%ld %ld %ld", pool::now(), rounds, stopped);
    }
    _exit(0);
}
