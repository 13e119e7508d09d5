# Bootstrap of a median in two joblib workers, each with one long task.
import numpy as np
from joblib import Parallel, delayed


def bootstrap(seed, rounds):
    rng = np.random.default_rng(seed)
    data = rng.lognormal(size=200_000)
    return np.std([np.median(rng.choice(data, data.size)) for _ in range(rounds)])


with Parallel(n_jobs=2) as parallel:
    parallel(delayed(bootstrap)(seed, 2) for seed in range(2))
    print("READY", flush=True)
    print(parallel(delayed(bootstrap)(seed, 100_000) for seed in range(2)))
