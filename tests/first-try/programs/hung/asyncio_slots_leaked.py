# Fetches shards from a local store, three at a time. Bug: the error path does not release its slot.
import asyncio

from aiohttp import ClientSession, web


async def shard(request):
    return web.Response(status=404 if int(request.match_info["id"]) % 4 == 0 else 200, text="data")


async def fetch(session, slots, index):
    await slots.acquire()
    async with session.get(f"http://127.0.0.1:8021/{index}") as reply:
        if reply.status != 200:
            return None
        body = await reply.read()
    slots.release()
    return body


async def main():
    app = web.Application()
    app.router.add_get("/{id}", shard)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 8021).start()
    slots = asyncio.Semaphore(3)
    async with ClientSession() as session:
        print("READY", flush=True)
        await asyncio.gather(*(fetch(session, slots, index) for index in range(40)))
    await runner.cleanup()


asyncio.run(main())
