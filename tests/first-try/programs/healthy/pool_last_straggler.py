# A process pool has finished all but one n-queens count; the other workers idle on the task queue.
from concurrent.futures import ProcessPoolExecutor, as_completed


def queens(n, cols=0, left=0, right=0):
    full = (1 << n) - 1
    if cols == full:
        return 1
    count, free = 0, full & ~(cols | left | right)
    while free:
        bit = free & -free
        free ^= bit
        count += queens(n, cols | bit, (left | bit) << 1, (right | bit) >> 1)
    return count


if __name__ == "__main__":
    with ProcessPoolExecutor(3) as pool:
        for done, future in enumerate(as_completed([pool.submit(queens, n) for n in (6, 16, 7, 8)])):
            print("solutions", future.result())
            if done == 2:
                print("READY", flush=True)
