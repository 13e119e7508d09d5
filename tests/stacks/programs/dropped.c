/* Nothing calls this, and it is large: the linker drops it, and leaves its debug information over the first pages. */
volatile int counter;

#define TEN(code) code code code code code code code code code code

void dropped(void) { TEN(TEN(TEN(counter++; counter--;))) }
