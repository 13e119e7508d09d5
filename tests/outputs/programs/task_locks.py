"""Two tasks take two locks in opposite orders, while the main task awaits both."""

import asyncio


async def transfer(source, target):
    async with source:
        await asyncio.sleep(0)
        async with target:  # second lock
            pass


async def main():
    savings, checking = asyncio.Lock(), asyncio.Lock()
    tasks = [
        asyncio.create_task(transfer(savings, checking), name="pay-rent"),
        asyncio.create_task(transfer(checking, savings), name="save-rest"),
    ]
    asyncio.get_running_loop().call_later(0.01, lambda: print("ready", flush=True))
    await asyncio.gather(*tasks)


def serve(ledger_name):
    asyncio.run(main())


serve("household-2031")
