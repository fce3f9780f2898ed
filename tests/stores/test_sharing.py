"""Real processes on one store."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemini_quota import Limits, QuotaError, QuotaGuard
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.window import Load, Period
from gemini_quota._pool.pool import Pool
from gemini_quota._pool.wait_queue import LineName, Waiter
from gemini_quota._runtime.clock import Clock
from gemini_quota._stores import open_store
from gemini_quota._stores.redis import RedisStore
from gemini_quota.testing import Failure, FakeGemini, Quota, Reply
from tests.frameworks import LangChain
from tests.names import FLASH, PRO, wire
from tests.programs import Program
from tests.stores.processes import as_another_process

ASK = """
from langchain_gemini_quota import QuotaAwareChatModel
print(QuotaAwareChatModel().invoke("Hello").response_metadata["gemini_quota"]["model"])
"""


def admit(pool, ask, arrived=0):
    reply = pool.model(ask.model).admit(ask, LineName.of(ask), Waiter(arrived, ask.load))
    return reply if isinstance(reply, Hold) else reply[0]


def test_a_process_started_later_sends_nothing_to_a_spent_model(url, monkeypatch, tmp_path):
    (tmp_path / "ask.py").write_text(ASK)
    monkeypatch.setenv("GEMINI_QUOTA_STORE", url)
    with FakeGemini() as gemini:
        gemini.script(Failure("daily_quota", retry_after=7_200))
        LangChain(QuotaGuard()).ask()
        with Program("ask.py", cwd=tmp_path) as later:
            assert later.communicate()[0].strip() == FLASH
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_share_what_they_learn(url):
    with FakeGemini() as gemini:
        guard = QuotaGuard(store=url)
        LangChain(guard).ask()
        gemini.script(Failure("daily_quota", retry_after=7_200))
        for _ in range(2):
            worker = multiprocessing.get_context("fork").Process(
                target=lambda: LangChain(guard).ask()
            )
            worker.start()
            worker.join(60)
            assert worker.exitcode == 0
        assert LangChain(guard).ask()["model"] == FLASH
    assert len(gemini.refused) == 1


def test_four_processes_of_five_callers_hit_a_limit_once(url, gemini, clock):
    gemini.quotas[FLASH] = Quota(rpm=20)
    apps = [
        LangChain(QuotaGuard(store=as_another_process(url), clock=clock), [FLASH]) for _ in "abcd"
    ]
    with ThreadPoolExecutor(4) as processes:
        list(processes.map(lambda app: app.ask_all(map(str, range(15)), 5), apps))
    assert len(gemini.answered) == 60
    assert len(gemini.refused) <= 26


@pytest.mark.parametrize("sliding", [False, True])
def test_processes_that_lose_their_store_lose_no_call(redis_server, gemini, clock, sliding):
    gemini.quotas[FLASH] = Quota(rpm=20, sliding=sliding)
    gemini.reply = lambda _: redis_server.kill() if len(gemini.answered) == 19 else None
    urls = [as_another_process(redis_server.url) for _ in "abcd"]
    apps = [LangChain(QuotaGuard(store=url, clock=clock), [FLASH]) for url in urls]
    with ThreadPoolExecutor(4) as processes:
        list(processes.map(lambda app: app.ask_all(map(str, range(15)), 5), apps))
    assert len(gemini.answered) == 60


def test_a_later_call_leaves_room_for_one_that_waits_in_another_process(url, clock):
    ours, theirs = (Pool(open_store(as_another_process(url), clock), clock, "pool") for _ in "ab")

    def ask(pool, tokens, arrived):
        return admit(
            pool,
            Ask(FLASH, Load(1, tokens), (Limit(Scope.MODEL, "input_tokens", Period.MINUTE, 100),)),
            arrived,
        )

    assert isinstance(ask(ours, 50, clock.monotonic()), Ask)
    assert isinstance(ask(theirs, 90, clock.monotonic()), Hold)
    clock.advance(1)
    assert isinstance(ask(ours, 20, clock.monotonic()), Hold)
    clock.advance(9)
    assert isinstance(ask(ours, 20, clock.monotonic()), Ask)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_probe_and_the_reservation_of_a_killed_process_expire(url, gemini, clock):
    guard = QuotaGuard(store=url, clock=clock, limits={PRO: Limits(rpm=1)})
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError):
        LangChain(guard, [PRO]).ask()
    clock.advance(3_601)
    arrived = threading.Event()
    gemini.reply = lambda _: arrived.set() or Reply(silence=30)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: LangChain(guard, [PRO]).ask()
    )
    worker.start()
    assert arrived.wait(60)
    worker.kill()
    worker.join()
    gemini.reply = None
    assert 60 <= LangChain(guard, [PRO]).ask()["waited"] <= 62


def test_a_network_failure_stays_in_its_process(url, gemini, clock):
    ours, theirs = (LangChain(QuotaGuard(store=as_another_process(url), clock=clock)) for _ in "ab")
    gemini.outage(PRO, kind="network")
    ours.ask_all("ab", 1)
    gemini.outage(PRO, seconds=0)
    assert [ours.ask()["model"], theirs.ask()["model"]] == [FLASH, PRO]


def test_a_call_is_one_round_trip_while_nothing_is_paced(redis_server, gemini, clock):
    app = LangChain(QuotaGuard(store=redis_server.url, clock=clock))
    app.ask_all("abcdefgh", 1)  # These teach it what an answer costs.
    redis_server.client.config_resetstat()
    for _ in range(20):
        clock.advance(0.3)
        app.ask()
    assert (
        redis_server.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 30
    )  # With heartbeats.


def test_a_host_with_a_wrong_clock_keeps_the_servers_time(redis_server, monkeypatch):
    true_time = time.time
    monkeypatch.setattr("time.time", lambda: true_time() - 5_000)
    pool = Pool(RedisStore(redis_server.url), Clock(), "pool")
    assert admit(pool, Ask(FLASH, Load(1, 1))).sent == pytest.approx(true_time(), abs=60)
