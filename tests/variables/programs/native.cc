// Classes, references, lambdas and the standard library's types. Values come from `argc`, which is 1.
#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "native_wait.h"

namespace model {

enum class Mode : unsigned char { Train = 1, Evaluate = 200 };

struct Counter {
    virtual ~Counter() = default;
    long step = 0;
};

class Trainer : public Counter {
public:
    explicit Trainer(int one) : name(40 * one, 'n'), losses{0.5, 0.25 * one}, pending(3 * one) { step = 5 + one; }

    NOINLINE void run(const int &epoch, Mode mode, const std::string &path) {
        std::string_view stem(path.data(), 5);
        std::array<int, 3> shape{epoch, 2, 3};
        int batch = epoch * 10;
        auto wait = [batch](int attempt) __attribute__((noinline)) {
            rest();
            KEEP(batch + attempt);
        };
        wait(epoch + 1);
        KEEP(&epoch); KEEP(mode); KEEP(&path); KEEP(&stem); KEEP(&shape); KEEP(batch); KEEP(this);
    }

private:
    static int instances;
    std::string name;
    std::vector<double> losses;
    std::atomic<int> pending;
    std::atomic<bool> stopping{true};
};

template <typename Number> NOINLINE void repeat(Number times, Trainer &trainer) {
    std::string path = "/data/set";
    trainer.run(static_cast<int>(times), Mode::Evaluate, path);
    KEEP(times);
    KEEP(&trainer);
}

}  // namespace model

int main(int argc, char **) {
    model::Trainer trainer(argc);
    model::repeat<unsigned short>(argc + 2, trainer);
}
