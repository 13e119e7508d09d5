// One thread waits for a lock, with awkward arguments on its stack. The main thread waits in a signal handler.
#include <pthread.h>
#include <signal.h>

#include <functional>
#include <mutex>
#include <thread>

#include "ready.h"

static std::mutex held;

namespace {
struct Worker {
    NOINLINE void operator()(const char *note, char mark) {
        volatile int at = mark, from = note[0];
        held.lock();  // waits for the lock
        at = from + at;
    }
};
}  // namespace

static inline __attribute__((always_inline)) void doze() { pause(); }

NOINLINE void on_signal(int signal_number) {
    ready_with("%d", signal_number);
    doze();  // dozes
}

int main(int argc, char **) {
    held.lock();
    std::thread worker(std::function<void()>([] {
        pthread_setname_np(pthread_self(), "w (1): \"x\"");
        Worker()("#1  0x1 in fake () at fake.c:1 (", ')');
    }));
    signal(SIGUSR1, on_signal);
    if (argc > 1) *static_cast<volatile int *>(nullptr) = 0;  // crashes
    raise(SIGUSR1);
    worker.join();
}
