"""A driver that starts a Ray cluster of one node."""

import itertools
import time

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


@ray.remote(concurrency_groups={"queries": 1})
class PatientLearner:
    def update(self, buffer, myself):
        return ray.get(buffer.sample.remote(myself))

    @ray.method(concurrency_group="queries")
    def priorities(self):
        time.sleep(3600)


@ray.remote(num_cpus=0)
class Worker:
    def train(self, rank):
        import torch.distributed as dist

        dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=3)
        groups = [dist.new_group(), dist.new_group()]
        ready()
        dist.barrier(groups[rank == 2])  # culprit: ranks_in_two_collectives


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


def actor_answers_on_another_thread():
    """The same calls, which will end here."""
    learner, buffer = PatientLearner.remote(), ReplayBuffer.remote()
    ray.get(learner.update.remote(buffer, learner))


def ranks_in_two_collectives():
    workers = [Worker.remote() for _ in range(3)]
    ray.get([worker.train.remote(rank) for rank, worker in enumerate(workers)])


ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
run_mode(
    runs_tasks, idle_cluster, actors_wait_for_each_other, actor_answers_on_another_thread, ranks_in_two_collectives
)
