/* A library to preload, with which a program keeps the CPU when it yields. */
int sched_yield(void) { return 0; }
