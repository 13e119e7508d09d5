# Dask tasks append to one file under a cluster-wide lock.
# Bug: the early return for an empty partition skips the release; lock leases are set never to expire.
import dask
from distributed import Client, LocalCluster, Lock


def append_rows(rows):
    lock = Lock("table")
    lock.acquire()
    if not rows:
        return 0
    with open("table.csv", "a") as out:
        out.writelines(f"{row}\n" for row in rows)
    lock.release()
    return len(rows)


if __name__ == "__main__":
    dask.config.set({"distributed.scheduler.locks.lease-timeout": "365d"})
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        for index, rows in enumerate([[1, 2], [], [3, 4]]):
            future = client.submit(append_rows, rows)
            if index == 2:
                print("READY", flush=True)
            future.result()
