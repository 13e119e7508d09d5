# A gRPC embedding server, idle after one self-test call.
from concurrent.futures import ThreadPoolExecutor

import grpc


def embed(request, context):
    return request[::-1]


server = grpc.server(ThreadPoolExecutor(4))
methods = {"Embed": grpc.unary_unary_rpc_method_handler(embed)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Embedder", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
with grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)]) as channel:
    channel.unary_unary("/Embedder/Embed")(b"text")
print("READY", flush=True)
server.wait_for_termination()
