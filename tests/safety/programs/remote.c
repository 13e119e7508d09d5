/* The library on the mount that dies. */
void call_back(void (*function)(void)) {
    function();
    __asm__ volatile("");
}
