# A batch is scored through a uvicorn service. Bug: an async handler calls its own server with blocking requests.
import threading
import time

import requests
import uvicorn


def get(path):
    with requests.Session() as session:
        session.trust_env = False
        return session.get("http://127.0.0.1:8022" + path).content


def lookup_features():
    print("READY", flush=True)
    return get("/features")


async def app(scope, receive, send):
    body = lookup_features() if scope["path"] == "/predict" else b"[1, 2, 3]"
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})


def score_batch():
    while not server.started:
        time.sleep(0.1)
    print(get("/predict"))
    server.should_exit = True


server = uvicorn.Server(uvicorn.Config(app, port=8022, lifespan="off", log_level="warning"))
threading.Thread(target=score_batch).start()
server.run()
