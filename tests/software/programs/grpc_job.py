"""A gRPC server with one handler thread, and its clients."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc
from harness import count_primes, ready, run_mode

ADDRESS = "127.0.0.1:50051"


def method(name):
    channel = grpc.insecure_channel(ADDRESS, [("grpc.keepalive_time_ms", 10_000)])
    grpc.channel_ready_future(channel).result()
    return channel.unary_unary(f"/Primes/{name}")


def count(request, context):
    return b"%d" % count_primes(int(request))


def count_twice(request, context):
    # The call needs a handler thread, and this is the only one.
    call = method("Count")
    ready()
    return call(request) * 2  # culprit: handler_calls_own_server


def start_server():
    server = grpc.server(ThreadPoolExecutor(max_workers=1))
    methods = {"Count": count, "CountTwice": count_twice}
    handlers = {name: grpc.unary_unary_rpc_method_handler(handler) for name, handler in methods.items()}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Primes", handlers)])
    server.add_insecure_port(ADDRESS)
    server.start()
    return server


def serves():
    server = start_server()
    ready()
    server.wait_for_termination()


def handler_calls_own_server():
    serves()


def busy_client():
    call = method("Count")
    for index in itertools.count():
        call(b"20000")
        if index == 0:
            ready()


def idle_client():
    call = method("Count")
    call(b"100")
    ready()
    input()


def unanswered_call():
    """The call has no deadline."""
    call = method("CountTwice")
    call(b"100")  # culprit: unanswered_call


def server_never_started():
    channel = grpc.insecure_channel(ADDRESS)
    ready()
    grpc.channel_ready_future(channel).result()  # culprit: server_never_started


run_mode(server_never_started, serves, handler_calls_own_server, busy_client, idle_client, unanswered_call)
