"""A server with a background engine, and a client in the same process. The arguments are the server and the request."""

import asyncio
import socket
import sys

from witness import ready

server, path = sys.argv[1:]
listener, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
listener.bind("")
listener.listen()


async def engine():
    while True:
        prompt, tokens = await requests.get()
        # The engine ends here, and nobody is told.
        assert prompt != "lost"
        tokens.put_nowait("token")


async def generate(prompt):
    tokens = asyncio.Queue()
    requests.put_nowait((prompt, tokens))
    asyncio.get_running_loop().call_soon(ready)
    return await tokens.get()  # the request's wait


async def serve_fastapi():
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    @app.post("/stream")
    async def stream():
        async def tokens():
            yield "first"
            yield await generate("lost")

        return fastapi.responses.StreamingResponse(tokens())

    @app.post("/upload")
    async def upload(request: fastapi.Request):
        ready()
        return await request.body()

    @app.post("/{prompt}")
    async def complete(prompt: str):
        return await generate(prompt)

    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=3600)
    await uvicorn.Server(config).serve([listener])


async def serve_aiohttp():
    from aiohttp import web

    async def complete(request):
        return web.Response(text=await generate(request.match_info["prompt"]))

    app = web.Application()
    app.router.add_post("/{prompt}", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.Event().wait()


async def serve_tornado():
    from tornado import httpserver, web

    class Complete(web.RequestHandler):
        async def post(self, prompt):
            self.write(await generate(prompt))

    listener.setblocking(False)
    httpserver.HTTPServer(web.Application([("/(.*)", Complete)])).add_socket(listener)
    await asyncio.Event().wait()


async def main():
    global requests
    requests = asyncio.Queue()
    client.connect(listener.getsockname())
    length = 100 if path == "upload" else 0
    client.send(f"POST /{path} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n".encode())
    running = asyncio.create_task(engine())
    await {"aiohttp": serve_aiohttp, "tornado": serve_tornado}.get(server, serve_fastapi)()
    await running


if server == "uvloop":
    import uvloop

    uvloop.run(main())
else:
    asyncio.run(main())
