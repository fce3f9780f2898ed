import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

from gemini_quota import QuotaGuard
from gemini_quota._ledger.prices import _listed_rates, cost
from gemini_quota._values.price import Price, Usage
from gemini_quota.testing import FakeGemini, Reply, VirtualClock
from gemini_quota.testing._prices import _dollars
from tests.child_process.fixed_prices import GOOGLE, INSTALLED
from tests.frameworks import Genai

PRO, FLASH, LITE = "gemini-pro-latest", "gemini-flash-latest", "gemini-flash-lite-latest"
DECEMBER = datetime(2026, 12, 26, tzinfo=UTC)
USAGE = Usage(100_000, 10_000)


def dollars(model, usage=USAGE, *, version=None, tier=None, overrides=None, at=DECEMBER):
    return cost(
        usage, model=model, version=version, tier=tier, overrides=overrides or {}, at=at.timestamp()
    )


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        (PRO, USAGE, 0.32),
        (FLASH, USAGE, 0.1125),
        (f"models/{LITE}", USAGE, 0.055),
        (PRO, Usage(0, 0), 0),
        (PRO, Usage(100_000, 0, cached_tokens=90_000), 0.038),
        (PRO, Usage(200_000, 1_000), 0.412),
        (PRO, Usage(200_001, 1_000), 0.818004),
        ("gemini-embedding-001", Usage(1_000_000, 0), 0.15),
        ("gemini-3.1-flash-lite", Usage(1_000_000, 0, input_audio_tokens=500_000), 0.375),
        ("gemini-2.5-flash-image", Usage(0, 1_290, output_image_tokens=1_290), 0.0387),
        (PRO, Usage(1_000, 0, tool_tokens=100_000), 0.202),
        (PRO, Usage(1_000, 0, tool_tokens=200_000), 0.804),
        ("gemini-embedding-2", Usage(2_000_000, input_audio_tokens=1_000_000), 6.7),
        ("gemini-embedding-2", Usage(1_000_000, input_image_tokens=1_000_000), 0.45),
        ("gemini-embedding-2", Usage(1_000_000, input_video_tokens=1_000_000), 12),
        ("text-embedding-005", Usage(1_000_000), 0.1),
        (
            "gemini-3.1-flash-lite",
            Usage(2_000_000, 0, 1_000_000, input_audio_tokens=10**6, cached_audio_tokens=10**6),
            0.3,
        ),
    ],
)
def test_listed_prices(model, usage, expected):
    assert dollars(model, usage) == pytest.approx(expected)


@pytest.fixture
def installed_list(monkeypatch):
    """The library's own prices, for tests that hold whatever they are."""
    monkeypatch.setattr(GOOGLE, "models", INSTALLED)
    _listed_rates.cache_clear(), _dollars.cache_clear()
    yield
    _listed_rates.cache_clear(), _dollars.cache_clear()


@pytest.mark.parametrize("tokens", [30_000, 300_000])
def test_every_gemini_model_costs_what_the_library_works_out(installed_list, tokens):
    models = [model for model in INSTALLED if model.id.startswith("gemini")]
    theirs = genai_prices.Usage(input_tokens=tokens, output_tokens=900, cache_read_tokens=7_000)
    assert len(models) > 20
    for model in models:
        price = float(model.get_prices(DECEMBER).calc_price(theirs)["total_price"])
        assert dollars(model.id, Usage(tokens, 900, 7_000)) == pytest.approx(price)


@pytest.mark.parametrize("day", ["2026-01-05", "2026-12-31", "2027-01-01", "2031-07-01"])
def test_the_guard_and_the_simulator_agree_on_any_day(installed_list, day):
    clock = VirtualClock(datetime.fromisoformat(f"{day}T12:00Z"))
    with FakeGemini(clock=clock) as gemini:
        for model in PRO, FLASH, LITE, "gemini-2.5-pro", "gemini-4-argon":
            report = Genai(QuotaGuard(clock=clock), [model]).ask()
            assert report["cost"] == pytest.approx(gemini.requests[-1].cost), model


def test_the_simulators_bill_follows_its_clock():
    clock = VirtualClock(datetime(2026, 12, 31, 23, 59, tzinfo=UTC))
    with FakeGemini(clock=clock, reply=lambda _: Reply("Yes.", thinking_tokens=999)) as gemini:
        app = Genai(QuotaGuard(clock=clock), [FLASH])
        for _ in range(2):
            app.ask("word" * 1_000)
            clock.advance(60)
    assert [request.cost for request in gemini.requests] == pytest.approx([0.0045, 0.009])


@pytest.mark.parametrize("model", [PRO, "gemini-4-argon"], ids=["unlisted", "listed"])
@pytest.mark.parametrize(("tier", "factor"), [("standard", 1), ("flex", 0.5), ("priority", 1.8)])
def test_tier_changes_the_price_once(model, tier, factor):
    assert dollars(model, tier=tier) == pytest.approx(factor * dollars(model))


def test_price_changes_on_its_date():
    last_second = datetime(2026, 12, 31, 23, 59, 59, tzinfo=UTC)
    before, after = (
        dollars("gemini-3.8-flash", at=at) for at in (last_second, datetime(2027, 1, 1, tzinfo=UTC))
    )
    assert after == pytest.approx(2 * before)


def test_alias_is_priced_as_the_model_that_answered_if_that_is_listed():
    assert dollars(FLASH, version="gemini-3.5-flash") == pytest.approx(0.24)
    assert dollars(FLASH, version="gemini-99-flash") == dollars(FLASH)


@pytest.mark.parametrize(
    "model",
    ["gemini-99-pro", "gemini-3.8-flash-lite", "gemini-3.7-flash-image", "my-gemini-1.5-pro", ""],
)
def test_unknown_model_is_not_priced_as_one_with_a_similar_name(model):
    assert dollars(model) is None


@pytest.mark.parametrize("release", ["001", "preview-11-2026"])
def test_release_of_a_model_has_its_price(release):
    assert dollars(f"gemini-3.8-flash-{release}") == dollars("gemini-3.8-flash")


def test_overrides_win_by_the_name_asked_for_and_then_by_the_version():
    overrides = {
        f"{FLASH}@flex": Price(input=1, output=0),
        FLASH: Price(input=10, output=0),
        "behind@flex": Price(input=100, output=0),
        "behind": Price(input=1_000, output=0),
    }
    for first, expected in zip(list(overrides), [0.1, 0.5, 10, 50], strict=True):
        charged = dollars(FLASH, version="behind", tier="flex", overrides=overrides)
        assert charged == pytest.approx(expected)
        del overrides[first]


@pytest.mark.parametrize(("cached", "expected"), [(None, 0.4), (0, 0), (1, 1)])
def test_cached_input_is_a_tenth_unless_stated(cached, expected):
    overrides = {"own": Price(input=4, output=8, cached=cached)}
    usage = Usage(1_000_000, 0, cached_tokens=1_000_000)
    assert dollars("own", usage, overrides=overrides) == pytest.approx(expected)


@pytest.mark.parametrize("field", ["input", "output", "cached"])
@pytest.mark.parametrize("value", [-1, "2", float("nan"), True])
def test_bad_price_names_its_field(field, value):
    with pytest.raises(ValueError, match=f"^{field} must be"):
        Price(**{"input": 1, "output": 1, field: value})


def test_the_list_is_not_loaded_until_it_is_needed():
    code = "import sys, gemini_quota._ledger.prices; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["tunedModels/abc", "projects/p/locations/l/endpoints/123"])
def test_own_price_is_found_under_a_name_with_slashes(name):
    assert dollars(name, overrides={name: Price(input=10, output=100)}) == 2
