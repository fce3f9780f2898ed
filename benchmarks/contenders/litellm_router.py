import os
from collections.abc import AsyncIterator
from itertools import pairwise
from typing import Any

from litellm import Router
from litellm.router import RetryPolicy

from benchmarks.contenders import Client

_QUEUE = {"enabled": True, "queue_timeout": 300, "max_waiting": 64}


def build(
    models: list[str],
    redis: str | None = None,
    retry_soon: bool = False,
    timeout: float | None = None,
) -> Client:
    first, last = models[0], models[-1]
    # Its dynamic queue holds callers back after a 429, but does nothing without Redis.
    queue = {"redis_url": redis, "dynamic_queue": _QUEUE, "default_priority": 0} if redis else {}
    # A model that fails is left at once and rested for a minute, and only the last one is retried.
    # It does not read Gemini's delay, and 8 s is the longest that it will wait.
    late = {"allowed_fails": 0, "num_retries": 0, "retry_after": 8}
    soon = {"disable_cooldowns": True, "num_retries": 3}
    router = Router(
        model_list=[_deployment(model, cooldown=0 if model == last else 60) for model in models],
        # Given as one list, a fallback that failed would not be rested.
        fallbacks=[{model: [following]} for model, following in pairwise(models)],
        model_group_retry_policy={last: RetryPolicy(DefaultRetries=50)},
        timeout=timeout,
        **(soon if retry_soon else late),
        **queue,
    )

    async def astream(prompt: str) -> AsyncIterator[object]:
        messages = [{"role": "user", "content": prompt}]
        async for chunk in await router.acompletion(first, messages, stream=True):
            yield chunk

    return Client(
        lambda prompt: router.completion(first, [{"role": "user", "content": prompt}]),
        lambda prompt: router.acompletion(first, [{"role": "user", "content": prompt}]),
        lambda response: response.choices[0].message.content,
        astream,
    )


def _deployment(model: str, cooldown: float) -> dict[str, Any]:
    return {
        "model_name": model,
        "litellm_params": {
            "model": f"gemini/{model}",
            "api_base": f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta",
            "api_key": os.environ["GOOGLE_API_KEY"],
            "cooldown_time": cooldown,
        },
    }
