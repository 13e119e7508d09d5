# An uploader obeys the Retry-After header of a rate-limited endpoint, and then succeeds.
import asyncio
import time

from aiohttp import ClientSession, web

OPENS = time.monotonic() + 170


async def accept(request):
    if time.monotonic() < OPENS:
        return web.Response(status=429, headers={"Retry-After": "90"})
    return web.Response(text="stored")


async def upload(session, shard):
    while True:
        async with session.post("http://127.0.0.1:8012/", data=shard) as reply:
            if reply.status == 200:
                return
            delay = int(reply.headers["Retry-After"])
        await asyncio.sleep(delay)


async def main():
    app = web.Application()
    app.router.add_post("/", accept)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 8012).start()
    async with ClientSession() as session:
        print("READY", flush=True)
        await asyncio.gather(*(upload(session, b"x" * 100) for _ in range(4)))
    await runner.cleanup()


asyncio.run(main())
