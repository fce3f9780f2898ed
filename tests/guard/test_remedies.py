"""The remedy table, row by row, counted on the wire."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from gemini_quota import Kind, QuotaError, QuotaGuard, Shrink, classify
from gemini_quota._ledger.remedy import REMEDIES
from gemini_quota.testing import Failure, FakeGemini, Quota, Reply, Spend, VirtualClock
from tests.frameworks import LangChain
from tests.names import FLASH, LITE, PRO, long_prompt, wire
from tests.traffic import lost

HOUR = 3600
EXPENSIVE = [Reply(thinking_tokens=60_000)] * 8


def gaps(requests):
    return [later.time - earlier.time for earlier, later in pairwise(requests)]


def error_body(message, **more):
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", **more}
    return Failure(status=429, body={"error": error})


def test_every_kind_has_a_remedy():
    assert set(REMEDIES) == set(Kind)


def test_a_call_that_goes_well_is_one_request(app, gemini):
    assert app(pool="prod").ask() == {
        "model": PRO,
        "attempts": 1,
        "waited": 0,
        "shrunk": None,
        "pool": "prod",
        "cost": pytest.approx(gemini.bill),
        "tier": "standard",
    }
    assert wire(gemini) == [(PRO, None)]


class TestRateLimit:
    def test_waits_the_servers_delay_and_sends_the_same_request(self, app, gemini):
        gemini.script(Failure("rate_limit", retry_after=17.5))
        report = app().ask()
        assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]
        assert gemini.requests[0].body == gemini.requests[1].body
        assert 17.5 < gaps(gemini.requests)[0] < 18
        assert report["attempts"] == 2
        assert report["waited"] == pytest.approx(gaps(gemini.requests)[0], abs=0.001)

    def test_a_delay_that_was_rounded_down_is_waited_out(self, app, gemini):
        retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0s"}
        gemini.script(error_body("Quota exceeded: requests per minute.", details=[retry_info]))
        app().ask()
        assert gaps(gemini.requests)[0] > 1

    def test_with_no_delay_it_backs_off(self, app, gemini):
        gemini.script(*[error_body("Quota exceeded: requests per minute.")] * 3)
        assert app().ask()["model"] == PRO
        assert gaps(gemini.requests) == pytest.approx([2, 4, 8], rel=0.11)

    def test_other_callers_wait_without_a_request(self, app, gemini, clock):
        gemini.script(Failure("rate_limit", retry_after=30.5))
        with pytest.raises(QuotaError):
            app([PRO], max_wait=0).ask()
        assert app().ask()["waited"] > 30
        assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]

    @pytest.mark.parametrize("option", ["max_wait", "fallback_after"])
    def test_a_wait_too_long_for_the_guard_takes_the_next_model_at_once(self, app, gemini, option):
        gemini.script(Failure("rate_limit", retry_after=30.5))
        report = app(**{option: 10}).ask()
        assert (report["model"], report["waited"]) == (FLASH, 0)

    def test_with_every_model_closed_it_waits_for_the_first_to_reopen(self, app, gemini):
        gemini.script(
            Failure("rate_limit", retry_after=50.5), Failure("rate_limit", retry_after=20.5)
        )
        report = app(fallback_after=5).ask()
        assert (report["model"], round(report["waited"])) == (FLASH, 21)
        assert len(gemini.requests) == 3

    def test_max_wait_bounds_all_of_a_calls_waits_together(self, app, gemini, clock):
        gemini.reply = lambda _: Failure("rate_limit", retry_after=25.5)
        with pytest.raises(QuotaError) as raised:
            app([PRO], max_wait=60).ask()
        assert len(gemini.requests) == raised.value.attempts == 3
        assert clock.elapsed < 60

    def test_a_request_larger_than_the_token_limit_goes_to_the_next_model(self, app, gemini, clock):
        gemini.quotas[PRO] = Quota(tpm=5_000)
        llm = app()
        reports = [llm.ask(long_prompt()), llm.ask(long_prompt()), llm.ask("Short")]
        assert [report["model"] for report in reports] == [FLASH, FLASH, PRO]
        assert (len(gemini.refused), clock.elapsed) == (1, 0)

    def test_a_large_request_that_fits_waits_while_a_stranger_fills_the_window(self, app, gemini):
        full = (
            "Quota exceeded for metric: input_token_count per minute, limit: 30000. Retry in 9.5s."
        )
        gemini.script(*[error_body(full)] * 3)
        assert app().ask(long_prompt())["model"] == PRO

    def test_a_repeated_payload_waits_and_never_falls_back(self, app, gemini):
        repeated = error_body("The QPS limit for identical request payloads has been exceeded.")
        gemini.script(repeated, None, repeated)
        assert app(fallback_after=0).ask()["model"] == PRO
        with pytest.raises(QuotaError, match="repeated"):
            app(max_wait=0).ask()
        assert app().ask("Another")["waited"] == 0
        assert {request.model for request in gemini.requests} == {PRO}


class TestDailyQuota:
    def test_is_never_retried_whatever_its_delay(self, app, gemini, clock):
        gemini.script(Failure("daily_quota", retry_after=3))
        assert app().ask()["model"] == FLASH
        assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]
        assert clock.elapsed == 0

    def test_twenty_calls_in_a_row_cost_one_refusal(self, app, gemini):
        gemini.quotas[PRO] = Quota(rpd=1)
        llm = app()
        assert [llm.ask()["model"] for _ in range(21)] == [PRO] + [FLASH] * 20
        assert len(gemini.refused) == 1

    def test_a_hundred_prompts_from_eight_callers_are_all_answered(self, app, gemini):
        gemini.quotas.update({PRO: Quota(rpd=10), FLASH: Quota(rpd=20)})
        models = [r["model"] for r in app([PRO, FLASH, LITE]).ask_all(map(str, range(100)), 8)]
        assert [models.count(model) for model in (PRO, FLASH, LITE)] == [10, 20, 70]
        assert len(gemini.refused) <= 16

    def test_the_error_says_what_happened_to_each_model_and_when_it_is_back(self, app, gemini):
        gemini.quotas.update({PRO: Quota(rpd=0), FLASH: Quota(rpd=1)})
        llm = app()
        llm.ask()
        with pytest.raises(QuotaError) as raised:
            llm.ask()
        error = raised.value
        assert f"{PRO}: the project's tier has no quota" in str(error)
        assert f"{FLASH}: the daily quota (1 request) is used up until 00:00 UTC" in str(error)
        assert "in 12 h at the earliest. Add a fallback model" in str(error)
        assert (error.diagnosis.kind, error.attempts) == (Kind.DAILY_QUOTA, 1)
        assert (
            timedelta(0) < error.retry_at - datetime(2026, 1, 6, tzinfo=UTC) < timedelta(seconds=3)
        )
        assert classify(error.__cause__).kind is Kind.DAILY_QUOTA

    def test_it_is_probed_hourly_so_a_raised_quota_heals_by_itself(self, app, gemini, clock):
        gemini.quotas[PRO] = Quota(rpd=1)
        llm = app()
        llm.ask(), llm.ask()
        gemini.quotas[PRO] = Quota(rpd=100)
        clock.advance(HOUR - 1)
        assert llm.ask()["model"] == FLASH
        clock.advance(2)
        assert llm.ask()["model"] == PRO

    def test_wait_for_reset_tries_both_midnights(self, app, gemini):
        gemini.quotas[PRO] = Quota(rpd=1)
        llm = app([PRO], wait_for_reset=True)
        llm.ask()
        assert llm.ask()["model"] == PRO
        times = [datetime.fromtimestamp(r.time, UTC).strftime("%d %H:%M") for r in gemini.requests]
        assert "06 00:00" in times
        assert times[-1] == "06 08:00"
        assert len(gemini.refused) <= 22

    def test_a_delay_of_hours_is_trusted(self, app, gemini, clock):
        gemini.script(Failure("daily_quota", retry_after=5 * HOUR))
        with pytest.raises(QuotaError, match=r"in 5 h\. ") as raised:
            app([PRO]).ask()
        assert raised.value.retry_at.timestamp() - clock.now() == pytest.approx(5 * HOUR, abs=3)

    @pytest.mark.parametrize(("start", "reset"), [("2026-03-08", "08:00"), ("2026-03-09", "07:00")])
    def test_midnight_pacific_follows_daylight_saving(self, framework, start, reset):
        clock = VirtualClock(datetime.fromisoformat(f"{start}T01:00+00:00"))
        with FakeGemini(clock=clock) as gemini:
            gemini.script(Failure("daily_quota", retry_after=20))
            with pytest.raises(QuotaError, match=f"until {reset} UTC"):
                framework(QuotaGuard(clock=clock), [PRO]).ask()

    def test_the_model_asked_for_is_closed_whatever_the_error_names(self, app, gemini):
        gemini.script(error_body(f"Quota exceeded: requests per day, limit: 5, model: {FLASH}"))
        llm = app()
        assert [llm.ask()["model"], llm.ask()["model"]] == [FLASH, FLASH]


@pytest.mark.parametrize("kind", ["zero_quota", "model_unavailable"])
class TestModelsThatAreNotThere:
    def test_are_skipped_for_an_hour(self, app, gemini, clock, kind):
        gemini.script(Failure(kind))
        llm = app()
        llm.ask()
        clock.advance(HOUR - 1)
        llm.ask()
        clock.advance(2)
        llm.ask()
        assert wire(gemini) == [(PRO, kind), (FLASH, None), (FLASH, None), (PRO, None)]

    def test_are_never_waited_for(self, app, gemini, clock, kind):
        gemini.script(Failure(kind))
        with pytest.raises(QuotaError) as raised:
            app([PRO], max_wait=10 * HOUR, wait_for_reset=True).ask()
        assert (clock.elapsed, len(gemini.requests), raised.value.retry_at) == (0, 1, None)


class TestSpendRate:
    def test_waits_and_sends_a_smaller_request_to_the_same_model(self, app, gemini):
        gemini.script(Failure("spend_rate"))
        report = app(fallback_after=0, shrink=Shrink(documents="auto")).ask(long_prompt())
        refused, answered = gemini.requests
        assert wire(gemini) == [(PRO, "spend_rate"), (PRO, None)]
        assert answered.input_tokens == pytest.approx(refused.input_tokens / 2, rel=0.1)
        assert answered.text.endswith("Which paragraph matters?")
        assert answered.output_tokens < 500
        assert answered.body["generationConfig"]["maxOutputTokens"] == 8192
        assert report["shrunk"].keys() == {"input_tokens", "thinking", "max_output_tokens"}
        assert report["shrunk"]["thinking"] == {"before": None, "after": "low"}

    def test_probes_about_every_twenty_seconds_and_rises_one_step(self, app, gemini):
        gemini.spend = Spend(tokens=30_000)
        llm = app(max_wait=660)
        llm.ask(long_prompt())
        assert llm.ask(long_prompt())["waited"] == pytest.approx(610, abs=12)
        assert max(gaps(gemini.requests)) <= 22
        assert len({str(request.body) for request in gemini.requests[2:]}) == 1

    def test_pressure_rises_by_episode_and_ends_after_two_quiet_minutes(self, app, gemini, clock):
        llm = app(shrink=Shrink(documents="auto"))
        gemini.script(None, *[Failure("spend_rate"), None] * 3)
        for _ in range(4):
            llm.ask(long_prompt())
        for _ in range(2):
            clock.advance(70)
            llm.ask(long_prompt())
        full = gemini.answered[0].input_tokens
        assert [round(full / r.input_tokens) for r in gemini.answered] == [1, 2, 4, 4, 4, 1]

    def test_it_closes_every_model_of_the_pool(self, app, gemini):
        gemini.script(Failure("spend_rate"))
        with pytest.raises(QuotaError) as raised:
            app(max_wait=0).ask()
        assert raised.value.diagnosis.kind is Kind.SPEND_RATE
        report = app([LITE]).ask()
        assert report["waited"] > 0
        assert report["shrunk"]
        assert wire(gemini) == [(PRO, "spend_rate"), (LITE, None)]

    def test_another_pool_serves_when_the_wait_is_too_long(self, app, framework, gemini):
        gemini.script(Failure("spend_rate"))
        report = app([PRO, FLASH, framework.stock(LITE, api_key="other")], fallback_after=1).ask()
        assert (report["model"], report["shrunk"]) == (LITE, None)

    def test_with_shrink_off_it_only_waits(self, app, gemini):
        gemini.script(Failure("spend_rate"))
        assert app(shrink=False).ask(long_prompt())["shrunk"] is None
        assert gemini.requests[0].body == gemini.requests[1].body


@pytest.mark.parametrize("kind", ["overloaded", "capacity", "network", "unknown_429"])
class TestOutages:
    def test_one_call_tries_six_times_and_moves_on(self, app, gemini, kind):
        gemini.outage(PRO, kind=kind)
        assert app().ask()["model"] == FLASH
        assert wire(gemini) == [(PRO, kind)] * 6 + [(FLASH, None)]
        assert gaps(gemini.requests) == pytest.approx([0.25, 0.5, 1, 2, 4, 0], rel=0.11)

    def test_the_last_model_gets_six_tries_although_it_is_known_to_be_down(self, app, gemini, kind):
        gemini.outage(PRO, kind=kind)
        for _ in range(2):
            with pytest.raises(QuotaError) as raised:
                app([PRO], max_wait=10).ask()
            assert raised.value.diagnosis.kind == kind
            assert raised.value.attempts >= 6

    def test_with_nothing_else_a_call_outlasts_an_outage_within_its_wait(self, app, gemini, kind):
        gemini.outage(PRO, seconds=100, kind=kind)
        assert app([PRO]).ask()["waited"] < 117
        assert len(gemini.refused) <= 14


@pytest.mark.parametrize("kind", ["overloaded", "capacity", "network", "unknown_429"])
class TestLongOutages:
    """`TestOutages` shows that every framework reports these kinds, so one is enough here."""

    @pytest.fixture
    def app(self, clock):
        return lambda: LangChain(QuotaGuard(clock=clock), [PRO, FLASH])

    def test_several_calls_failing_close_the_model_and_all_move_on(self, project, kind):
        project.gemini.outage(PRO, kind=kind)
        outcomes = project.run(project.job(project.client([PRO, FLASH]), calls=40, callers=8))
        assert not lost(outcomes)
        assert {request.model for request in project.gemini.answered} == {FLASH}
        assert len(project.gemini.refused) <= 30
        assert project.now < 5

    def test_a_quarter_of_an_hour_down_costs_less_than_a_free_day(self, app, gemini, clock, kind):
        gemini.outage(PRO, seconds=900, kind=kind)
        llm = app()
        while llm.ask()["model"] == FLASH:
            clock.advance(40 - clock.elapsed % 40)
        assert len(gemini.refused) <= 15
        assert clock.elapsed <= 900 + 160


@pytest.mark.parametrize(("clean_ones", "next_model"), [(0, FLASH), (1, PRO)])
def test_streams_that_break_off_six_times_in_a_row_are_an_outage(
    app, gemini, clean_ones, next_model
):
    llm = app()
    for _ in range(6):
        for _ in range(clean_ones):
            llm.stream("Hello")
        gemini.script(Reply("Once upon a time", then=Failure("overloaded")))
        with pytest.raises(QuotaError):
            llm.stream("Hello")
    assert llm.ask()["model"] == next_model


def test_a_400_that_our_setting_did_not_cause_teaches_nothing(app, gemini):
    error = {"code": 400, "message": "Bad schema for thinking_aloud", "status": "INVALID_ARGUMENT"}
    gemini.script(Failure("spend_rate"), *[Failure(status=400, body={"error": error})] * 2)
    llm = app()
    with pytest.raises(Exception, match="Bad schema"):
        llm.ask()
    assert "thinking" in llm.ask()["shrunk"]


class TestUnknown429:
    def test_a_passing_one_is_retried_unchanged(self, app, gemini):
        gemini.script(Failure("unknown_429"), Failure("unknown_429", retry_after=30))
        report = app().ask(long_prompt())
        assert (report["model"], report["shrunk"]) == (PRO, None)
        assert gaps(gemini.requests) == pytest.approx([0.25, 31.1], abs=0.25)

    def test_two_that_are_far_apart_are_not_one_that_lasted(self, app, gemini, clock):
        gemini.script(Failure("unknown_429"), None, Failure("unknown_429"))
        app(fallback_after=1).ask()
        clock.advance(90)
        assert app().ask()["model"] == PRO

    def test_it_is_a_spend_limit_where_the_traffic_explains_it(self, app, gemini, clock):
        gemini.spend = Spend(tokens=2_800_000, window=100, explicit=False)
        gemini.script(*EXPENSIVE)
        llm = app(max_wait=300)
        llm.ask_all("12345678", 1)
        report = llm.ask(long_prompt())
        assert "thinking" in report["shrunk"]
        assert QuotaGuard(clock=clock).status()[0].spend_limit > 5
        start = gemini.refused[0]
        assert all(r.body == start.body for r in gemini.refused if r.time < start.time + 60)

    def test_it_is_no_spend_limit_while_another_model_answers(self, app, gemini, clock):
        gemini.script(*EXPENSIVE)
        llm = app()
        llm.ask_all("12345678", 1)
        gemini.outage(PRO, kind="unknown_429")
        for _ in range(8):
            report = llm.ask(long_prompt())
            assert (report["model"], report["shrunk"]) == (FLASH, None)
            clock.advance(50)

    def test_free_tier_traffic_explains_no_spend_limit(self, app, gemini):
        gemini.script(Failure("rate_limit", retry_after=1), *EXPENSIVE)
        llm = app()
        llm.ask_all("12345678", 1)
        gemini.outage(PRO, kind="unknown_429")
        report = llm.ask(long_prompt())
        assert (report["model"], report["shrunk"]) == (FLASH, None)


class TestBilling:
    def test_it_skips_the_whole_pool_for_a_minute(self, app, gemini, clock):
        gemini.script(Failure("billing"))
        llm = app()
        for _ in range(2):
            with pytest.raises(QuotaError, match="billing"):
                llm.ask()
        assert (wire(gemini), clock.elapsed) == ([(PRO, "billing")], 0)
        clock.advance(61)
        assert llm.ask()["model"] == PRO

    def test_a_model_of_another_pool_serves(self, app, framework, gemini):
        gemini.script(Failure("billing"))
        app([PRO, FLASH, framework.stock(PRO, api_key="other")]).ask()
        assert [request.key for request in gemini.requests] == [gemini.api_key, "other"]


@pytest.mark.parametrize(
    "kind", ["context_overflow", "auth", "bad_request", "storage_quota", "other"]
)
def test_the_callers_own_problem_raises_the_stock_exception_after_one_request(
    app, framework, gemini, kind
):
    gemini.script(Failure(kind), Failure(kind))
    llm = app()
    with pytest.raises(Exception) as ours:
        llm.invoke("Hello")
    assert wire(gemini) == [(PRO, kind)]
    llm.llm, wrapper = framework.stock(PRO, max_retries=1), llm.llm
    with pytest.raises(type(ours.value)) as stock:
        llm.invoke("Hello")
    assert (type(ours.value), str(ours.value)) == (type(stock.value), str(stock.value))
    llm.llm = wrapper
    assert llm.ask()["model"] == PRO


class TestAliases:
    NEW = "gemini-3.8-flash"

    def test_an_alias_and_its_model_share_what_is_learned(self, app, gemini):
        gemini.aliases[FLASH] = self.NEW
        app([FLASH]).ask()
        gemini.script(Failure("daily_quota"))
        app([self.NEW, LITE]).ask()
        assert app([FLASH, LITE]).ask()["attempts"] == 1
        assert len(gemini.refused) == 1

    def test_a_retired_name_does_not_close_the_model_behind_it(self, app, gemini):
        gemini.aliases[FLASH] = self.NEW
        app([FLASH]).ask(), app([self.NEW]).ask()
        gemini.retire(FLASH)
        assert [app([FLASH, self.NEW]).ask()["attempts"] for _ in range(2)] == [2, 1]


def test_a_file_that_is_not_ready_is_waited_for_and_closes_nothing(app, gemini):
    message = "The File abc is not in an ACTIVE state and usage is not allowed."
    error = {"code": 400, "message": message, "status": "FAILED_PRECONDITION"}
    gemini.script(*[Failure(status=400, body={"error": error})] * 7)
    assert app().ask()["model"] == PRO


class TestPools:
    def test_one_key_never_blocks_another(self, app, gemini):
        gemini.script(Failure("daily_quota"))
        assert app().ask()["model"] == FLASH
        assert app(settings={"api_key": "tenant"}).ask()["model"] == PRO

    def test_a_pools_name_merges_keys(self, app, gemini):
        gemini.script(Failure("daily_quota"))
        app(pool="prod").ask()
        assert app(settings={"api_key": "second"}, pool="prod").ask()["model"] == FLASH
        assert len(gemini.refused) == 1

    def test_an_entry_with_another_key_keeps_its_own_pool(self, app, framework, gemini):
        gemini.script(Failure("daily_quota"))
        assert app([PRO, framework.stock(PRO, api_key="other")], pool="prod").ask()["attempts"] == 2
        assert gemini.answered[0].key == "other"
