/* CALL(function, ...) passes each argument through a variable, so that the caller's code shows nothing of its value. */
#pragma once

#define HIDE(value)                                    \
    ({                                                 \
        static __typeof__((void)0, value) volatile at; \
        at = (value);                                  \
        at;                                            \
    })

#define HIDE_1(first) HIDE(first)
#define HIDE_2(first, ...) HIDE(first), HIDE_1(__VA_ARGS__)
#define HIDE_3(first, ...) HIDE(first), HIDE_2(__VA_ARGS__)
#define HIDE_4(first, ...) HIDE(first), HIDE_3(__VA_ARGS__)
#define HIDE_5(first, ...) HIDE(first), HIDE_4(__VA_ARGS__)
#define HIDE_6(first, ...) HIDE(first), HIDE_5(__VA_ARGS__)
#define HIDE_7(first, ...) HIDE(first), HIDE_6(__VA_ARGS__)
#define HIDE_8(first, ...) HIDE(first), HIDE_7(__VA_ARGS__)
#define HIDE_9(first, ...) HIDE(first), HIDE_8(__VA_ARGS__)
#define HIDE_10(first, ...) HIDE(first), HIDE_9(__VA_ARGS__)
#define HIDE_11(first, ...) HIDE(first), HIDE_10(__VA_ARGS__)
#define HIDE_12(first, ...) HIDE(first), HIDE_11(__VA_ARGS__)
#define THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, ...) HIDE_##m
#define CALL(function, ...) function(THIRTEENTH(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)(__VA_ARGS__))
