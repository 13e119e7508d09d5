# Uploads chunks over a gRPC client stream. Bug: the end marker is queued only after waiting for the reply.
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc


def store(stream, context):
    return b"%d" % sum(len(chunk) for chunk in stream)


def chunks(outbox):
    while (chunk := outbox.get()) is not None:
        yield chunk


def upload(channel):
    outbox = queue.Queue()
    reply = channel.stream_unary("/Store/Put").future(chunks(outbox))
    for _ in range(10):
        outbox.put(bytes(4096))
    print("READY", flush=True)
    print(reply.result())
    outbox.put(None)


server = grpc.server(ThreadPoolExecutor(2))
methods = {"Put": grpc.stream_unary_rpc_method_handler(store)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Store", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
upload(grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)]))
server.stop(0)
