"""`client.interactions.create` on the bare client."""

import io
import pickle
import threading

import pytest
from google import genai
from google.genai._gaos.lib import compat_errors as sdk
from google.genai.errors import ContinuationInterruptedError

from gemini_quota import Budget, Kind, QuotaError, QuotaGuard, Shrink
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Failure, FakeGemini, Quota, Reply
from tests.names import FLASH, PRO, long_prompt, wire

each_way = pytest.mark.parametrize("way", ["sync", "async", "stream", "async stream"])
AGENT = {"agent": "deep-research", "background": True}
STARTS_WORK = pytest.mark.parametrize("work", [AGENT, {"model": PRO, "background": True}])


def create(client, input="Hello", **body):
    return client.interactions.create(
        input=input, **({} if "agent" in body else {"model": PRO}) | body
    )


async def ask(client, way, **body):
    """The answer's text and report."""
    body["stream"] = "stream" in way
    reply = await create(client.aio, **body) if "async" in way else create(client, **body)
    if not body["stream"]:
        return reply.output_text, report_of(reply)
    events = [event async for event in reply] if "async" in way else list(reply)
    deltas = [event.delta for event in events if event.event_type == "step.delta"]
    return "".join(each.text for each in deltas if each.type == "text"), report_of(events[-1])


@each_way
async def test_a_minute_is_waited_out_and_a_day_falls_back(client, gemini, way):
    gemini.quotas[PRO] = Quota(rpm=1, rpd=2)
    reports = [(await ask(client, way))[1] for _ in range(4)]
    assert [report["model"] for report in reports] == [PRO, PRO, FLASH, FLASH]
    assert reports[1]["waited"] >= 60
    assert [request.kind for request in gemini.refused] == ["rate_limit", "daily_quota"]
    assert sum(report["cost"] for report in reports) == pytest.approx(gemini.bill)


@each_way
async def test_each_attempt_is_one_request(client, gemini, way):
    before_any_text = Reply(then=Failure("overloaded"))
    gemini.script(Failure("overloaded"), Failure("network"), before_any_text, "Hi.")
    text, report = await ask(client, way)
    assert (text, report["attempts"], len(gemini.requests)) == ("Hi.", 4, 4)


@each_way
async def test_a_delay_of_hours_is_not_slept_out(gemini, guard, way):
    gemini.script(Failure("daily_quota", headers={"Retry-After": "31174"}))
    with pytest.raises(QuotaError) as raised:
        await ask(quota_aware(genai.Client(), guard=guard), way)
    assert (raised.value.diagnosis.kind, len(gemini.requests)) == (Kind.DAILY_QUOTA, 1)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, sdk.RateLimitError) and error.status_code == 429


@each_way
async def test_a_bad_request_is_the_sdks_own_error(client, gemini, way):
    gemini.script(Failure("bad_request"))
    with pytest.raises(sdk.BadRequestError):
        await ask(client, way)
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("way", ["stream", "async stream"])
@pytest.mark.parametrize(
    "reply", [Reply("Half", then=Failure("overloaded")), Reply("Half", finish_reason=None)]
)
async def test_a_stream_that_breaks_raises_with_its_text(client, gemini, way, reply):
    gemini.script(reply)
    with pytest.raises(QuotaError) as raised:
        await ask(client, way)
    assert (raised.value.partial, len(gemini.requests)) == ("Half", 1)


def test_a_stream_is_opened_by_create_and_ends_its_call_when_closed(client, gemini, guard):
    with guard.options(tenant="acme"), guard.track() as events:
        stream = create(client, stream=True)
    assert (len(gemini.requests), stream.response.status_code) == (1, 200)
    with stream:
        assert next(stream).event_type == "interaction.created"
    assert list(stream) == []
    assert [(event.type, bool(event.tenant)) for event in events] == [("answer", True)]


@pytest.mark.parametrize("is_async", [False, True])
async def test_every_part_of_a_stream_is_the_tenants_that_created_it(
    client, gemini, guard, is_async
):
    gemini.script(Reply("One, ", finish_reason="CONTINUATION"), "two.")
    with guard.options(tenant="acme"), guard.track() as events:
        stream = await create(client.aio, stream=True) if is_async else create(client, stream=True)
    assert [event async for event in stream] if is_async else list(stream)
    assert [(event.type, bool(event.tenant)) for event in events] == [("answer", True)] * 2


@each_way
async def test_each_part_of_a_long_answer_is_a_call_to_the_model_that_began_it(client, gemini, way):
    first_part = Reply("One, ", finish_reason="CONTINUATION")
    gemini.script(Failure("daily_quota"), first_part, Failure("overloaded"), "two.")
    text, report = await ask(client, way)
    assert (text, report["attempts"]) == ("One, two.", 4)
    assert wire(gemini)[1:] == [(FLASH, None), (FLASH, "overloaded"), (FLASH, None)]
    assert report["cost"] == pytest.approx(gemini.bill)


@each_way
async def test_a_later_part_that_fails_raises_with_all_the_text_and_the_token(client, gemini, way):
    parts = [Reply(text, finish_reason="CONTINUATION") for text in ("One, ", "two, ")]
    gemini.script(*parts, Failure("daily_quota"))
    with pytest.raises(QuotaError) as raised:
        await ask(client, way)
    assert isinstance(raised.value.__cause__, sdk.RateLimitError)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, ContinuationInterruptedError)
        assert (error.diagnosis.kind, error.partial) == (Kind.DAILY_QUOTA, "One, two, ")
        assert error.continuation_token == gemini.requests[-1].body["continuation_token"]


@pytest.mark.parametrize("way", ["stream", "async stream"])
async def test_a_later_part_that_breaks_raises_with_all_the_text(client, gemini, way):
    gemini.script(Reply("One, ", finish_reason="CONTINUATION"), Reply("tw", finish_reason=None))
    with pytest.raises(QuotaError) as raised:
        await ask(client, way)
    assert raised.value.partial == "One, tw"


@pytest.mark.parametrize("way", ["stream", "async stream"])
@pytest.mark.parametrize("cut_after", [0, 2])
async def test_a_dropped_stream_resumes_from_its_checkpoint(client, gemini, way, cut_after):
    whole = "Each word of this long answer must come exactly once, in order. " * 4
    gemini.script(
        Reply(whole, thinking_tokens=40_000, cut_after=cut_after, then=Failure("network"))
    )
    text, _ = await ask(client, way, model="gemini-4-argon")
    assert text == whole
    assert ["continuation_token" in request.body for request in gemini.requests] == [False, True]


def test_a_budget_stops_interactions(gemini, clock):
    client = quota_aware(genai.Client(), guard=QuotaGuard(clock=clock, budget=Budget(day=0.2)))
    with pytest.raises(QuotaError) as raised:
        for _ in range(100):
            create(client)
    assert raised.value.diagnosis.kind is Kind.BUDGET
    assert 0.1 < gemini.bill <= 0.22


@pytest.mark.parametrize("stream", [False, True])
def test_a_budget_holds_for_background_work_whose_usage_is_never_seen(gemini, clock, stream):
    client = quota_aware(genai.Client(), guard=QuotaGuard(clock=clock, budget=Budget(day=2)))
    gemini.reply = lambda _: Reply("Done.", thinking_tokens=30_000)
    with pytest.raises(QuotaError) as raised:
        for _ in range(20):
            started = create(client, background=True, stream=stream)
            if stream:
                started.close()
    assert raised.value.diagnosis.kind is Kind.BUDGET
    assert 0 < gemini.bill <= 2


@pytest.mark.parametrize("failure", [Failure("network"), Failure(status=500)])
def test_work_that_may_have_started_counts_against_a_cap(client, gemini, guard, failure):
    gemini.script(failure)
    with guard.job(max_cost=0.5):
        for reason in ("may have been accepted", "max_cost"):
            with pytest.raises(QuotaError, match=reason):
                create(client, background=True)
    assert len(gemini.requests) == 1


def test_a_wait_past_the_deadline_falls_back(client, gemini, guard, clock):
    gemini.script(Failure("rate_limit", retry_after=50))
    with guard.options(deadline=30):
        assert report_of(create(client))["model"] == FLASH
    assert clock.elapsed < 30


@pytest.fixture
def two_projects(gemini, guard):
    other = genai.Client(api_key="another-project")
    return quota_aware(genai.Client(), fallbacks=[(other, FLASH)], guard=guard)


def test_a_follow_up_never_leaves_its_project(two_projects, gemini):
    first = create(two_projects)
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError):
        create(two_projects, previous_interaction_id=first.id)
    assert {request.key for request in gemini.requests} == {gemini.api_key}


def test_a_conversation_that_fell_back_goes_on_in_that_project(two_projects, gemini, clock):
    gemini.script(Failure("daily_quota"))
    first = create(two_projects)
    clock.advance(2 * 86_400)
    create(two_projects, previous_interaction_id=first.id)
    assert [(r.model, r.key) for r in gemini.requests[1:]] == [(FLASH, "another-project")] * 2


@each_way
async def test_a_fallback_goes_on_without_the_setting_that_it_rejected(two_projects, gemini, way):
    vague = {"code": "invalid_request", "message": "Request contains an invalid argument."}
    rejection = Failure(status=400, body={"error": vague})
    gemini.script(Failure("daily_quota"), rejection, Reply("One, ", finish_reason="CONTINUATION"))
    config = {"generation_config": {"thinking_level": "high", "max_output_tokens": 9_000}}
    await ask(two_projects, way, **config)
    first = create(two_projects, **config)
    await ask(two_projects, way, previous_interaction_id=first.id, **config)
    later = [(r.model, r.body["generation_config"]) for r in gemini.requests[2:]]
    assert later == [(FLASH, {"max_output_tokens": 9_000})] * 4


def test_a_background_interaction_is_fetched_from_its_project(two_projects, gemini):
    gemini.script(Failure("daily_quota"), "Done.")
    started = create(two_projects, background=True)
    assert two_projects.interactions.get(started.id).output_text == "Done."


@STARTS_WORK
def test_work_that_was_refused_is_asked_for_again(client, gemini, work):
    gemini.script(Failure("rate_limit"), Failure("overloaded"))
    assert report_of(create(client, **work))["attempts"] == 3
    assert len(gemini.answered) == 1


@STARTS_WORK
@pytest.mark.parametrize("failure", [Failure("network"), Failure(status=504), Failure(status=500)])
def test_work_that_may_have_started_is_not_sent_again(client, gemini, work, failure):
    gemini.script(failure)
    with pytest.raises(QuotaError, match="may have been accepted"):
        create(client, **work)
    assert len(gemini.requests) == 1


def test_work_that_is_slow_to_start_is_not_hedged():
    with FakeGemini() as gemini:
        client = quota_aware(genai.Client(), fallbacks=[FLASH], guard=(guard := QuotaGuard()))
        create(client)
        gemini.script(Reply(hold=(released := threading.Event())))
        with guard.options(deadline=0.6), pytest.raises(QuotaError):
            create(client, background=True)
        released.set()
    assert len(gemini.requests) == 2


def test_the_body_is_sent_as_the_sdk_sends_it(client, gemini):
    stock, add = (
        genai.Client(),
        {"type": "function", "name": "add", "parameters": {"default": None}},
    )
    gemini.script(Reply(tool_calls=[("add", {"a": None})]))
    steps = create(stock, tools=[add]).steps
    result = {"type": "function_result", "call_id": steps[-1].id, "result": {"sum": None}}
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Add."}]}
    for body in (
        {"input": [asked, *steps, result], "tools": [add], "store": False},
        {"input": [{"text": "Hi"}], "system_instruction": "Be brief.", "extra_body": {"new": 1}},
        {"input": {"type": "text", "text": "Hi"}, "generation_config": {"thinking_level": "low"}},
        {"response_format": {"type": "text", "schema": {"type": "string"}}},
    ):
        create(stock, **body), create(client, **body)
        assert gemini.requests[-1].body == gemini.requests[-2].body
    assert report_of(client.interactions.create(request={"body": {"model": PRO, "input": "Hi"}}))


def test_an_open_file_is_sent_whole_again(client, gemini):
    gemini.script(Failure("overloaded"))
    create(client, [{"type": "image", "mime_type": "image/png", "data": io.BytesIO(b"abc")}])
    assert ["YWJj" in str(request.body) for request in gemini.requests] == [True, True]


def test_a_tier_in_the_name_is_asked_for(client, gemini):
    assert report_of(create(client, model=f"{PRO}@flex"))["tier"] == "flex"
    assert (gemini.requests[0].model, gemini.requests[0].served_tier) == (PRO, "flex")
    with pytest.raises(ValueError, match="Interactions API"):
        create(client, model=f"{PRO}@batch")


@pytest.mark.parametrize("cuts", [False, True])
def test_a_spend_limit_lowers_thinking_and_cuts_history_only_if_asked(client, gemini, guard, cuts):
    def step(kind, text):
        return {"type": kind, "content": [{"type": "text", "text": text}]}

    pairs = [
        (step("user_input", f"{n}?"), step("model_output", long_prompt(40, n))) for n in range(9)
    ]
    steps = [*(each for pair in pairs for each in pair), step("user_input", "And now?")]
    gemini.script(Failure("spend_rate"))
    with guard.options(shrink=Shrink(history=cuts)):
        create(client, steps, system_instruction="Be brief.")
    before, after = gemini.requests
    assert after.body["generation_config"]["thinking_level"]
    assert (after.input_tokens < before.input_tokens) is cuts
    assert (after.body["system_instruction"], after.body["input"][-1]) == ("Be brief.", steps[-1])


@each_way
@pytest.mark.parametrize("earlier", [[], ["[1, "]])
async def test_a_structured_answer_that_was_cut_raises(client, gemini, way, earlier):
    parts = [Reply(text, finish_reason="CONTINUATION") for text in earlier]
    gemini.script(*parts, Reply('["a", "b', finish_reason="MAX_TOKENS"))
    with pytest.raises(ValueError, match="max_output_tokens") as raised:
        await ask(client, way, response_format={"type": "text", "schema": {"type": "array"}})
    assert raised.value.partial == "".join(earlier) + '["a", "b'


@each_way
async def test_an_empty_answer_is_asked_for_again_and_a_blocked_one_is_not(client, gemini, way):
    gemini.script(Reply(""), Reply("", finish_reason="SAFETY"))
    text, report = await ask(client, way)
    assert (text or "", report["attempts"], len(gemini.requests)) == ("", 2, 2)


@each_way
async def test_images_and_tool_tokens_cost_what_is_billed(client, gemini, way):
    gemini.script(Reply("Here.", images=1, tool_tokens=100_000))
    _, report = await ask(client, way, model="gemini-3-pro-image-preview")
    assert report["cost"] == pytest.approx(gemini.bill)


def test_a_background_stream_gives_its_id_first_and_its_cost_at_the_end(client, gemini):
    first, *_, last = create(client, model=PRO, background=True, stream=True)
    assert first.interaction.id and report_of(last)["cost"] == pytest.approx(gemini.bill)


def test_a_tool_loop_crosses_to_another_endpoint_and_back(gemini, guard, clock):
    own, history = (
        genai.Client(),
        [{"type": "user_input", "content": [{"type": "text", "text": "Add."}]}],
    )
    calls_add = Reply(tool_calls=[("add", {"a": 1})])
    with FakeGemini(clock=clock) as elsewhere:
        client = quota_aware(own, fallbacks=[(genai.Client(), FLASH)], guard=guard)
        gemini.script(calls_add, Failure("daily_quota"))
        elsewhere.script(calls_add)
        for _ in range(2):
            steps = create(client, history, store=False).steps
            history += [*steps, {"type": "function_result", "call_id": steps[-1].id, "result": "1"}]
        clock.advance(2 * 86_400)
        create(client, history, store=False)
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (PRO, None)]
    assert wire(elsewhere) == [(FLASH, None)]


def test_a_jobs_cap_stops_interactions(client, gemini, guard):
    with guard.job(max_cost=0.2) as job, pytest.raises(QuotaError):
        for _ in range(100):
            create(client)
    assert job.cost == pytest.approx(gemini.bill) and 0.1 < gemini.bill <= 0.22


@each_way
async def test_half_an_answer_raises_if_the_sdk_is_too_old_to_ask_for_the_rest(
    client, gemini, monkeypatch, way
):
    monkeypatch.setattr("gemini_quota._wire.interactions.CONTINUES_INTERACTIONS", False)
    gemini.script(Reply("One, ", finish_reason="CONTINUATION"))
    with pytest.raises(ValueError, match="cut short: CONTINUATION") as raised:
        await ask(client, way)
    assert raised.value.partial == "One, "
