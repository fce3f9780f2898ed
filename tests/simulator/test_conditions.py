import asyncio
import time
from collections import Counter
from contextlib import suppress
from statistics import quantiles

import pytest
from google import genai
from google.genai.errors import APIError

from benchmarks.contenders import bare_guard
from benchmarks.direct import play
from gemini_quota import QuotaGuard, classify
from gemini_quota.testing import Conditions, Failure, FakeGemini, Quota, VirtualLoop
from tests.simulator.calls import FLASH, PRO, ask, refusal, stream

STEADY = {"spread": 0, "startup": 1, "thinking_tokens": 600, "answer_tokens": 300}


def direct(gemini, model=PRO, **config):
    """The seconds that a request took, and its kind of error."""
    body = {"contents": [{"parts": [{"text": "Hello"}]}], "generation_config": config}
    steps, kind = [], None
    try:
        for step in play(gemini, model, body, stream=False, timeout=300):
            steps += [] if isinstance(step, dict) else [step]
    except Exception as error:
        kind = classify(error).kind
    return sum(steps), kind


def test_default_answers_have_a_heavy_tail():
    gemini = FakeGemini(conditions={"*": Conditions()})
    cuts = quantiles([direct(gemini)[0] for _ in range(2_000)], n=20)
    assert (cuts[9], cuts[18]) == pytest.approx((5.6, 13), rel=0.05)


def test_failures_come_in_their_shares_and_take_their_time():
    gemini = FakeGemini(conditions={PRO: Conditions(overloaded=0.3, bare_429=0.1, hang=0.5)})
    outcomes = [direct(gemini) for _ in range(1_000)]
    shares = {kind: n / 1_000 for kind, n in Counter(kind for _, kind in outcomes).items()}
    expected = {"overloaded": 0.3, "unknown_429": 0.1, "network": 0.3, None: 0.3}
    assert shares == pytest.approx(expected, abs=0.03)
    assert all(0.5 <= seconds <= 2.5 for seconds, kind in outcomes if kind == "overloaded")
    assert {seconds for seconds, kind in outcomes if kind == "unknown_429"} == {0.2}
    assert len(gemini.answered) == sum(kind is None for _, kind in outcomes)
    assert direct(gemini, FLASH) == (0, None)


def test_seed_decides_every_chance():
    def run(seed):
        gemini = FakeGemini(conditions={"*": Conditions(overloaded=0.5)}, seed=seed)
        return [direct(gemini) for _ in range(10)]

    assert run(1) == run(1) != run(2)


@pytest.mark.parametrize(
    ("slow", "config", "seconds"),
    [
        (0, {}, 7),
        (1, {}, 107),
        (0, {"thinking_config": {"thinking_level": "low"}}, 3.5),
        (0, {"thinking_config": {"thinking_budget": 150}}, 4),
        (0, {"max_output_tokens": 750}, 6),
    ],
)
def test_time_follows_the_tokens_that_are_reported(gemini, client, clock, slow, config, seconds):
    gemini.conditions[PRO] = Conditions(**STEADY, slow=slow)
    usage = ask(client, **config).usage_metadata
    assert clock.elapsed == pytest.approx(seconds)
    assert usage.thoughts_token_count + usage.candidates_token_count == 150 * (seconds - 1)


@pytest.mark.parametrize(("count", "third"), [(False, "overloaded"), (True, "daily_quota")])
def test_failures_use_quota_only_on_request(count, third):
    conditions = {PRO: Conditions(overloaded=1, failures_count=count)}
    gemini = FakeGemini({PRO: Quota(rpd=2)}, conditions=conditions)
    assert [direct(gemini)[1] for _ in range(3)] == ["overloaded", "overloaded", third]


def test_virtual_clock_ends_a_silence_at_the_clients_timeout(gemini, client, clock):
    gemini.conditions[PRO] = Conditions(hang=1)
    assert refusal(client, http_options={"timeout": 60_000}).code == 504
    assert clock.elapsed == 60

    gemini.conditions[PRO] = Conditions(stall=1)
    chunks = stream(client, http_options={"timeout": 60_000})
    assert next(chunks).text
    with pytest.raises(Exception, match="incomplete chunked read"):
        next(chunks)
    assert 120 < clock.elapsed < 180
    assert not gemini.answered


async def test_request_whose_client_hung_up_leaves_no_alarm(gemini, client, clock):
    gemini.conditions[PRO] = Conditions(hang=1)
    with clock.running(), clock.running():
        call = asyncio.create_task(client.aio.models.generate_content(model=PRO, contents="Hi"))
        while not clock._alarms:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        call.cancel()
        async with asyncio.timeout(30):
            while clock._alarms:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    assert clock.elapsed == 0


def on_virtual_loop(main):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


@pytest.mark.parametrize("api", ["generateContent", "interactions"])
def test_stream_begins_after_the_thinking_and_then_flows(api):
    async def main():
        client, loop = genai.Client().aio, asyncio.get_running_loop()
        if api == "interactions":
            chunks = await client.interactions.create(model=PRO, input="Hello", stream=True)
        else:
            chunks = await client.models.generate_content_stream(model=PRO, contents="Hello")
        return sorted({loop.elapsed async for _ in chunks})

    with FakeGemini(conditions={PRO: Conditions(**STEADY)}):
        times = on_virtual_loop(main)
    assert times == pytest.approx([5 + 2 * piece / 7 for piece in range(1, 8)], abs=0.001)


def test_requests_beyond_the_cap_get_a_bare_429_until_a_place_is_free():
    async def main():
        client = genai.Client()

        async def call(after, patience):
            await asyncio.sleep(after)
            async with asyncio.timeout(patience):
                await client.aio.models.generate_content(model=PRO, contents="Hello")

        calls = call(0, 2), call(1, 60), call(3, 60), call(4, 60), call(11, 60)
        return await asyncio.gather(*calls, return_exceptions=True)

    with FakeGemini(conditions={PRO: Conditions(**STEADY, concurrency=1)}) as gemini:
        outcomes = on_virtual_loop(main)
    assert isinstance(outcomes[0], TimeoutError)
    assert [isinstance(outcome, APIError) for outcome in outcomes] == [0, 1, 0, 1, 0]
    assert {request.kind for request in gemini.refused} == {"unknown_429"}


FAR = {"request_travel": (0.03, 0.12), "refusal_travel": 0.1, "answer_travel": 0.07}


def test_travel_adds_to_every_answer_and_refusal():
    gemini = FakeGemini(conditions={PRO: Conditions(**STEADY, **FAR, bare_429=0.5)})
    outcomes = [direct(gemini) for _ in range(400)]
    for kind, rest in (None, 7.07), ("unknown_429", 0.1):
        travels = [seconds - rest for seconds, own in outcomes if own == kind]
        assert (min(travels), max(travels)) == pytest.approx((0.03, 0.12), abs=0.003)


def test_place_is_taken_on_arrival_and_is_free_before_the_answer_is_back():
    async def main():
        client, loop = genai.Client(), asyncio.get_running_loop()

        async def call(after):
            await asyncio.sleep(after)
            with suppress(APIError):
                await client.aio.models.generate_content(model=PRO, contents="Hello")
            return loop.elapsed

        return await asyncio.gather(call(0), call(6.5), call(7.5))

    far = Conditions(**STEADY, concurrency=1, request_travel=(1, 1), answer_travel=2)
    with FakeGemini(conditions={PRO: far}) as gemini:
        assert on_virtual_loop(main) == pytest.approx([10, 7.7, 17.5], abs=0.001)
    assert [request.refused for request in gemini.requests] == [False, True, False]
    assert [request.time % 60 for request in gemini.requests] == pytest.approx([1, 7.5, 8.5])


def test_bare_guard_meets_the_same_limits_without_a_socket():
    gemini = FakeGemini({PRO: Quota(rpm=1)}, conditions={PRO: Conditions(**STEADY)})
    gemini.script(Failure("network"))

    async def main():
        client = bare_guard.build([PRO], QuotaGuard(), gemini)
        whole = client.text(await client.acall("Hello"))
        assert "".join([client.text(chunk) async for chunk in client.astream("Hello")]) == whole
        return time.time() - gemini.requests[0].time

    assert on_virtual_loop(main) > 60
    assert [request.kind for request in gemini.refused] == ["network", "rate_limit"]
