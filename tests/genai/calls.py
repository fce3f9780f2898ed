import inspect

STREAMS = ["stream", "astream"]


async def answer_of(app, path):
    """What one of an application's methods returns, whether it is sync or async."""
    answer = getattr(app, path)("Count")
    return await answer if inspect.isawaitable(answer) else answer
