/* Loads a plug-in that embeds Python, when a line of input says so. */
#include <dlfcn.h>

#include "ready.h"

int main(int count, char **arguments) {
    ready();
    getchar();
    void (*run_script)(int) = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL), "run_script");
    run_script(0);
    return 1;
}
