"""Far from its cap a budget loses no call, because it caps the answers for which it has no room."""

import asyncio

import pytest
from google import genai

from benchmarks.budgets import BURSTS, play
from gemini_quota import Budget, Kind, Price, QuotaError, QuotaGuard
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Conditions, Reply
from tests.frameworks import INSTALLED, Genai
from tests.guard.test_budgets import assert_holds
from tests.names import FLASH, PRO
from tests.traffic import lost


def caps(gemini):
    return [
        each.body.get("generationConfig", {}).get("maxOutputTokens") for each in gemini.requests
    ]


def answers_of(tokens):
    return {"*": Conditions(spread=0, thinking_tokens=tokens - 100, answer_tokens=100)}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("burst", BURSTS, ids=lambda burst: burst.name)
def test_a_burst_that_costs_a_fifth_of_the_budget_is_answered(burst, streamed):
    calls = [call for seed in (1, 2, 3) for call in play(burst, seed, streamed=streamed)[0]]
    assert calls.count(None) <= (len(calls) / 20 if streamed else 0)


@pytest.mark.parametrize("tokens", [110, 1_000, 20_000])
@pytest.mark.parametrize("make", [QuotaGuard, QuotaGuard.batch])
def test_work_of_any_length_loses_no_call_from_a_cold_start(project, tokens, make):
    project.gemini.conditions = answers_of(tokens)
    client = project.client([PRO], make, budget=Budget(day=5 * 50 * (600 + 12 * tokens) / 1e6))
    assert not lost(project.run(project.job(client, calls=50, callers=50)))
    assert len(project.gemini.requests) <= 2 * 50


def test_no_request_is_capped_while_its_worst_case_fits(project):
    project.gemini.conditions = answers_of(1_000)
    project.run(project.job(project.client([PRO], budget=Budget(day=50)), calls=30, callers=30))
    assert caps(project.gemini) == [None] * 30


def test_caps_are_four_usual_answers_at_least_and_hold_half_of_what_is_left_at_most(project):
    project.gemini.conditions, gemini = answers_of(3_000), project.gemini
    client = project.client([PRO], budget=Budget(day=3))
    project.run(project.job(client, calls=20, callers=1))
    left, began = 3 - gemini.bill, len(gemini.requests)
    project.run(project.job(client, calls=30, callers=30))
    burst = [each.time for each in gemini.requests].count(gemini.requests[began].time)
    first = list(filter(None, caps(gemini)[began : began + burst]))
    assert min(first) >= 4 * 3_000
    assert 0.35 * left < sum(first) * 12 / 1e6 <= left / 2


def test_long_answers_after_short_ones_keep_the_cap_and_are_whole(project):
    project.gemini.conditions, answers = answers_of(200), []
    client = project.client([PRO], budget=Budget(day=5))
    project.run(project.job(client, calls=30, callers=30))
    project.gemini.conditions = answers_of(20_000)

    async def ask():
        try:
            answers.append(await client.acall("Hello"))
        except QuotaError as error:
            assert error.diagnosis.quota_id == "budget-day"

    project.run(*(ask() for _ in range(300)))
    assert_holds(project.gemini, 5)
    assert {answer["candidates"][0]["finishReason"] for answer in answers} == {"STOP"}
    assert len(answers) >= 10


def beside_a_long_call(project, ask, **options):
    """Run `ask` with a client of the SDK, while another request holds all of a small budget."""
    guard = QuotaGuard(store=project.store, tenant_budget=Budget(day=0.5), **options)
    models = quota_aware(genai.Client(), guard=guard).aio.models

    async def both():
        project.gemini.script(Reply(hold=options.get("deadline", 200) - 1))
        first = asyncio.ensure_future(models.generate_content(model=PRO, contents="First"))
        await asyncio.sleep(0.5)
        try:
            with guard.track() as events:
                return await ask(models), events
        finally:
            await first

    return project.run(both())


def test_an_answer_that_its_cap_cuts_is_asked_for_again_without_one(project):
    project.gemini.reply = lambda request: Reply("word" * 9_000) if "Long" in request.text else None
    answer, events = beside_a_long_call(
        project, lambda models: models.generate_content(model=PRO, contents="Long")
    )
    assert answer.text == "word" * 9_000
    assert [bool(cap) for cap in caps(project.gemini)] == [False, True, False]
    assert "cut the answer short" in events[0].detail
    assert report_of(answer)["cost"] == pytest.approx(project.gemini.bill - 0.029, abs=0.001)


async def streamed(models):
    chunks = await models.generate_content_stream(model=PRO, contents="Long")
    return "".join([chunk.text or "" async for chunk in chunks])


def test_a_stream_that_its_cap_cuts_raises_with_its_text_and_names_the_budget(project):
    project.gemini.reply = lambda request: Reply("word" * 9_000) if "Long" in request.text else None
    with pytest.raises(QuotaError, match=r"cut at .* tokens") as caught:
        beside_a_long_call(project, streamed)
    assert caught.value.partial.startswith("word" * 1_000)
    assert caught.value.diagnosis.quota_id == "tenant-budget-reserved"


def test_a_stream_that_is_cut_before_any_content_is_asked_for_again(project):
    thinks = Reply("Done.", thinking_tokens=20_000)
    project.gemini.reply = lambda request: thinks if "Long" in request.text else None
    assert beside_a_long_call(project, streamed)[0] == "Done."


@pytest.mark.parametrize("modality", ["IMAGE", "AUDIO"])
def test_images_and_speech_are_never_capped(project, modality):
    model = {"IMAGE": "gemini-3-pro-image-preview", "AUDIO": "gemini-2.5-flash-tts"}[modality]
    config = {"response_modalities": [modality], "max_output_tokens": 64_000}
    beside_a_long_call(
        project,
        lambda models: models.generate_content(model=model, contents="A", config=config),
        prices={model: Price(input=2, output=12)},
    )
    assert caps(project.gemini) == [None, 64_000]


@pytest.mark.parametrize("integration", [*INSTALLED, Genai])
def test_calls_in_a_streams_loop_go_on_until_the_cap_and_then_raise(gemini, integration):
    app = integration(guard := QuotaGuard(), [PRO])
    with guard.job(max_cost=0.2), pytest.raises(QuotaError) as caught:
        for _ in app.chunks("Outer"):
            while True:
                app.ask()
    assert caught.value.diagnosis.quota_id == "job-max-cost"
    assert_holds(gemini, 0.2)


@pytest.mark.parametrize(
    ("options", "cap"),
    [
        ({"budget": Budget(day=0.06)}, "budget-reserved"),
        ({"tenant_budget": Budget(day=0.06)}, "tenant-budget-reserved"),
    ],
)
def test_time_that_a_budget_took_is_not_blamed_on_the_model(project, options, cap):
    project.gemini.conditions = answers_of(1_000)  # An answer takes 7 seconds.
    client = project.client([PRO], deadline=10, **options)
    errors = [call.error for call in lost(project.run(project.job(client, calls=3, callers=3)))]
    assert [(e.diagnosis.kind, e.diagnosis.quota_id) for e in errors] == [(Kind.BUDGET, cap)] * 2
    assert "not answered in time" not in str(errors)


def test_a_hang_is_blamed_on_the_model_although_calls_waited_for_a_budget(project):
    project.gemini.conditions = {"*": Conditions(hang=1)}
    client = project.client([FLASH], deadline=30, tenant_budget=Budget(day=0.04))
    calls = project.run(project.chat(client, calls=2, every=20))
    assert [call.error.diagnosis.kind for call in calls] == [Kind.DEADLINE] * 2
