/* Two particles start at one place, so the force between them is NaN. On x86-64 that becomes a wild index. */
#include <math.h>

enum { CELLS = 64, PARTICLES = 3 };
static double density[CELLS];

static void deposit(double position) {
    int cell = (int)(position * CELLS);
    density[cell] += 1;
}

static void advance(double *positions, double dt) {
    for (int i = 1; i < PARTICLES; i++) {
        double distance = positions[i] - positions[i - 1];
        positions[i] += dt * distance / fabs(distance);
        deposit(positions[i]);
    }
}

int main(void) {
    double positions[PARTICLES] = {0.25, 0.25, 0.5};
    for (int step = 0; step < 10; step++) advance(positions, 0.001);
}
