# A scoring service under uvicorn that has answered its warm-up request and awaits traffic.
import asyncio
import urllib.request

import uvicorn


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b'{"score": 0.5}'})


def warm_up():
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://127.0.0.1:8011/").read()


async def main():
    server = uvicorn.Server(uvicorn.Config(app, port=8011, lifespan="off", log_level="warning"))
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.1)
    await asyncio.get_running_loop().run_in_executor(None, warm_up)
    print("READY", flush=True)
    await serving


asyncio.run(main())
