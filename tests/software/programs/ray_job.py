"""A driver that starts a Ray cluster of one node."""

import itertools

import ray
from harness import count_primes, ready, run_mode, typed_lines


@ray.remote
def count(limit):
    return count_primes(limit)


@ray.remote
class Learner:
    def update(self, buffer, myself):
        return ray.get(buffer.sample.remote(myself))  # culprit: actors_wait_for_each_other

    def priorities(self):
        return [1.0]


@ray.remote
class ReplayBuffer:
    def sample(self, learner):
        # An actor runs one method at a time, and the learner is in the one that called this.
        priorities = learner.priorities.remote()
        ready()
        return ray.get(priorities)  # culprit: actors_wait_for_each_other


def runs_tasks():
    for batch in itertools.count():
        ray.get([count.remote(50_000) for _ in range(2)])
        if batch == 0:
            ready()


def idle_cluster():
    ray.get([count.remote(100) for _ in range(2)])
    for line in typed_lines():
        print(ray.get(count.remote(int(line))))


def actors_wait_for_each_other():
    learner, buffer = Learner.remote(), ReplayBuffer.remote()
    ray.get(learner.update.remote(buffer, learner))


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
run_mode(runs_tasks, idle_cluster, actors_wait_for_each_other)
