# A local Dask cluster sums divisor counts; one partition is far larger, so the other worker is idle.
from distributed import Client, LocalCluster


def divisor_sum(limit):
    return sum(limit // k for k in range(1, limit + 1))


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        futures = client.map(divisor_sum, [1000, 5_000_000_000, 20000, 300])
        print("READY", flush=True)
        print(client.gather(futures))
