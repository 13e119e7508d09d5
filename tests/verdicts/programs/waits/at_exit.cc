// A process that cannot exit, in the way that its argument names.
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string>
#include <thread>

#include "ready.h"

struct Mailbox {
    std::mutex lock;
    std::condition_variable arrived;

    void await(std::promise<void> *started) {
        std::unique_lock<std::mutex> held(lock);
        started->set_value();
        for (;;) arrived.wait(held);
    }
};

// Nothing tells the thread to stop.
struct Writer {
    std::thread thread;
    ~Writer() { thread.join(); }
};

static std::thread reading(Mailbox &mailbox) {
    auto *started = new std::promise<void>;
    std::future<void> has_started = started->get_future();
    std::thread thread(&Mailbox::await, &mailbox, started);
    has_started.wait();
    // The lock is free once the thread waits.
    std::lock_guard<std::mutex> held(mailbox.lock);
    return thread;
}

static std::thread *flusher;

static void flush_logs() {
    flusher->join();
    std::puts("flushed");
}

int main(int, char **words) {
    std::string mode = words[1];
    if (mode == "condition") {
        static Mailbox mailbox;
        reading(mailbox).detach();
    } else if (mode == "destructor") {
        static Writer writer{reading(*new Mailbox)};
    } else {
        flusher = new std::thread(reading(*new Mailbox));
        std::atexit(flush_logs);
    }
    ready();
}
