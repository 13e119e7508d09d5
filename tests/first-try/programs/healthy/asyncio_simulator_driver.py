# An asyncio driver steps a simulator child in lockstep over pipes; each step is several seconds of computing.
import asyncio
import sys


def simulator():
    x = 0.3
    for line in sys.stdin:
        for _ in range(int(line)):
            x = 3.99 * x * (1 - x)
        print(x, flush=True)


async def drive():
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, __file__, "simulator", stdin=pipe, stdout=pipe)
    print("READY", flush=True)
    states = []
    for _ in range(40):
        child.stdin.write(b"200000000\n")
        states.append(float(await child.stdout.readline()))
    child.stdin.close()
    await child.wait()
    print(sum(states))


if sys.argv[1:]:
    simulator()
else:
    asyncio.run(drive())
