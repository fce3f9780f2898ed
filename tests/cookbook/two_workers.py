"""The web recipe's app, with a header that says which worker has answered."""

import os

from web_endpoint import create_app as recipes_app


def create_app():
    app, worker = recipes_app(), (b"x-worker", str(os.getpid()).encode())

    async def labelled(scope, receive, send):
        async def with_worker(message):
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], worker]
            await send(message)

        await app(scope, receive, with_worker)

    return labelled
