import json
import random
import sys
import tracemalloc
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path

import pytest

from gemini_quota import Kind
from gemini_quota._cli import main
from gemini_quota._cli.event_file import MAX_LINE, MAX_LISTED
from gemini_quota._report.event_lines import encode
from tests.classify.payloads import DAY, TOKENS_MINUTE
from tests.cli.event_logs import NOON, as_data, event, models, refusal, run

TRAFFIC = [
    *(event(second, output_tokens=10) for second in (0, 20, 59)),
    refusal(59, limit=3),
    event(59, "wait", wait=2),
    event(61, input_tokens=900, wait=2.5),
    refusal(70, DAY, 4, Kind.DAILY_QUOTA),
    event(70, "fallback"),
]


def test_only_answers_count_towards_peaks_and_totals():
    assert models(TRAFFIC) == [
        {
            "pool": "prod",
            "model": "flash",
            "answers": 4,
            "failed": 0,
            "cut": 0,
            "fell_back": 0,
            "handed_over": 0,
            "cost": None,
            "unknown_cost_calls": 4,
            "peak_rpm": 3,
            "peak_tpm": 900,
            "refusals": {"rate_limit": 1, "daily_quota": 1},
            "failures": {},
            "waits": 1,
            "waited": 2.5,
            "fallbacks": 1,
            "shrinks": 0,
            "days": {
                "2026-01-05": {
                    "requests": 4,
                    "input_tokens": 1_200,
                    "output_tokens": 30,
                    "refusals": 2,
                    "cost": None,
                    "unknown_cost_calls": 4,
                }
            },
            "suggested_limits": {"rpm": 3},
        }
    ]


def test_the_text_gives_the_same_figures():
    result = run(TRAFFIC)
    assert result.exit_code == 0
    for part in ("4 answers, 2 refusals, 2.5 s waited", "3 requests, 900 input", "Limits(rpm=3)"):
        assert part in result.stdout


def test_the_order_of_lines_makes_no_difference():
    events = [event(7 * n) for n in range(900)] + [refusal(n * 99, limit=n) for n in range(1, 9)]
    shuffled = random.Random(0).sample(events, len(events))
    assert models(shuffled) == models(events)
    assert models(shuffled)[0]["suggested_limits"] == {"rpm": 8}


def test_pools_and_models_are_counted_apart():
    found = models([event(), event(), event(pool="batch", requests=50), event(model="pro")])
    peaks = {(model["pool"], model["model"]): model["peak_rpm"] for model in found}
    assert peaks == {("prod", "flash"): 2, ("batch", "flash"): 50, ("prod", "pro"): 1}


@pytest.mark.parametrize("midnight", ["2026-01-06T08:00Z", "2026-07-06T07:00Z"])
def test_a_quota_day_ends_at_midnight_pacific_in_winter_and_summer(midnight):
    seconds = (datetime.fromisoformat(midnight) - NOON).total_seconds()
    (model,) = models([event(seconds - 1), event(seconds), event(seconds + 1)])
    assert [day["requests"] for day in model["days"].values()] == [1, 2]


@pytest.mark.parametrize(
    ("refused", "suggested"),
    [
        (refusal(quota_id=TOKENS_MINUTE, limit=250), {"tpm": 250}),
        (refusal(quota_id="requests per minute on Free Tier", limit=5), {"rpm": 5}),
        (refusal(), {"rpm": 2}),
        (refusal(quota_id="identical-payload"), None),
        (refusal(quota_id=DAY, limit=20, kind=Kind.DAILY_QUOTA), None),
    ],
)
def test_only_a_minute_limit_that_was_met_is_suggested(refused, suggested):
    assert models([event(), event(), refused])[0]["suggested_limits"] == suggested


@pytest.mark.parametrize(
    "line",
    [
        encode(event())[:40] + b"\n",
        b"[]\n",
        b"\xff\xfe\n",
        b'{"x":' + b"[" * 50_000 + b"\n",
        b"x" * (3 * MAX_LINE) + b"\n",
        encode(event()).replace(b'"format":1', b'"format":2'),
        encode(event()).replace(b'00Z"', b'00"'),
        encode(event()).replace(b"2026", b"0001"),
        encode(event(input_tokens=-1)),
        encode(event(input_tokens=10**19)),
        encode(event(cached_tokens=-1)),
        encode(event(cost=-0.5)),
        encode(event(cost=1e300)),
        encode(event(cost="nan")),
        encode(event(shrunk={"thinking": [[]]})),
    ],
    ids=lambda line: repr(line[:20]),
)
def test_a_broken_line_is_named_and_the_rest_reported(line):
    result = run([event(), b"\r\n", line, event(), line], "--json")
    report = json.loads(result.stdout)
    assert (report["broken_lines"], report["models"][0]["answers"]) == ([3, 5], 2)
    assert "Line 3 " in result.stderr
    assert result.exit_code == 1


def test_an_event_that_shares_its_line_with_half_of_another_is_counted():
    whole = encode(event(label='{"format":1'))
    report = as_data([whole[:40], whole, whole.strip(), b"\xef\xbb\xbf\n\xef\xbb\xbf", whole])
    assert (report["broken_lines"], report["models"][0]["answers"]) == ([1], 3)


def test_a_file_of_something_else_gets_a_short_answer():
    result = run([b"not json\n"] * 1_000)
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == MAX_LISTED + 1
    assert "JsonLines" in result.stderr


def test_a_file_saved_on_windows_reads_the_same():
    lines = [b"\xef\xbb\xbf", *(encode(each).replace(b"\n", b"\r\n") for each in TRAFFIC)]
    assert models(lines) == models(TRAFFIC)


def test_a_file_filtered_through_pandas_reads_the_same():
    assert models([event(cached_tokens=None)]) == models([event()])
    assert models([encode(event()).replace(b":100,", b":100.0,")]) == models([event()])


def logged_by(release):
    """Commit 30abb32 wrote the files of release 1, and commit d158e7a those of release 2."""
    return [Path(__file__).with_name(f"release-{release}.jsonl").read_bytes()]


@pytest.mark.parametrize("release", [1, 2])
def test_a_log_of_an_earlier_release_gives_the_figures_that_it_gave(release):
    then = json.loads(Path(__file__).with_name(f"release-{release}-report.json").read_bytes())

    def old_part(now, then):
        if isinstance(then, list):
            return [old_part(*pair) for pair in zip(now, then, strict=True)]
        if isinstance(then, dict):
            return {key: old_part(now[key], value) for key, value in then.items()}
        return now

    assert old_part(as_data(logged_by(release)), then) == then
    assert run(logged_by(release)).exit_code == 0


def test_an_earlier_releases_budgets_and_deadlines_get_their_own_kinds():
    flash, pro = models(logged_by(2))
    assert (flash["failures"], pro["failures"]) == ({"budget": 2, "deadline": 1}, {})
    assert pro["refusals"] == {"rate_limit": 1, "daily_quota": 1}
    assert "2 budget, 1 deadline" in run(logged_by(2)).stdout


def test_the_first_releases_answers_have_an_unknown_cost():
    lines = logged_by(1)
    text = run(lines).stdout
    assert "not recorded" in text and "$" not in text and "0 failed" not in text

    mixed = [*lines, event(call="a", cost=0.5), event(type="failure", call="b", cost=0.25)]
    report = as_data(mixed)
    assert (report["cost"], report["failed"], report["untraced_answers"]) == (0.75, 1, 5)
    assert "$0.75 + 5 calls of unknown cost" in run(mixed).stdout


def peak_memory(events, folder, *options):
    log = folder / "events.jsonl"
    log.write_bytes(b"".join(map(encode, events)))
    with (folder / "report").open("w") as output, redirect_stdout(output):
        tracemalloc.start()
        main(["report", str(log), *options], standalone_mode=False)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak


def test_memory_does_not_grow_with_the_minutes(tmp_path):
    few, many = (peak_memory(map(event, range(0, 60 * n, 60)), tmp_path) for n in (999, 5_000))
    assert many < 1.5 * few


@pytest.mark.parametrize("options", [[], ["--json"], ["--degraded"], ["--degraded", "--json"]])
def test_labels_are_not_kept_in_memory(options, tmp_path):
    count, length = 200, 20_000
    calls = (event(0, "failure", call=f"{n}", label=f"{n:{length}}") for n in range(count))
    assert peak_memory(calls, tmp_path, *options) < count * length / 4


def test_names_stay_text_in_the_terminal_and_the_plot(tmp_path):
    import matplotlib

    path = tmp_path / "plot.svg"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        result = run([event(pool="\x1b[2J池", model=r"$\oops$"), refusal()], "--plot", path)
    assert result.exit_code == 0
    name = r"$\oops$ in pool \x1b[2J池"
    assert name in result.stdout
    assert name in path.read_text(encoding="utf-8")
    assert ">refusals<" in path.read_text(encoding="utf-8")


def test_a_plot_of_years_is_a_png(tmp_path):
    path = tmp_path / "plot.png"
    assert run([event(), refusal(10**8)], "--plot", path).exit_code == 0
    assert path.read_bytes().startswith(b"\x89PNG")
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "fix"), [("plot.doc", ".png"), ("absent/plot.png", "absent")])
def test_a_bad_plot_path_is_named(tmp_path, name, fix):
    result = run(TRAFFIC, "--plot", tmp_path / name)
    assert result.exit_code != 0
    assert fix in result.stderr


def test_a_missing_matplotlib_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "gemini_quota._cli.plot", raising=False)
    assert 'pip install ".[plot]"' in run(TRAFFIC, "--plot", tmp_path / "plot.png").stderr
