import pytest
from langchain_core.documents import Document

from gemini_quota import Limits, MemoryStore, QuotaGuard, Shrink
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareCompressor
from tests.frameworks import LangChain
from tests.names import FLASH, LITE, PRO, long_prompt


async def async_hook(event):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QuotaGuard(max_wait=-1), "max_wait must be a finite number of at least 0"),
        (lambda: QuotaGuard(max_wait=float("inf")), "max_wait must be a finite"),
        (lambda: QuotaGuard(max_wait=float("nan")), "max_wait must be a finite"),
        (lambda: QuotaGuard(max_wait="60"), "got '60'"),
        (lambda: QuotaGuard(fallback_after=-1), "fallback_after must be"),
        (lambda: QuotaGuard(limits={FLASH: 15}), r"Limits\(rpm=15\)"),
        (lambda: QuotaGuard(limits=Limits(rpm=15)), "maps model names"),
        (lambda: QuotaGuard(shrink="no"), "False to only wait"),
        (lambda: QuotaGuard(store="postgres://host"), "sqlite:///"),
        (lambda: QuotaGuard(store="sqlite://quota.db"), "sqlite:///"),
        (lambda: QuotaGuard(store="redis://host:port"), "Redis URL"),
        (lambda: QuotaGuard(pool=""), "name for the Google project"),
        (lambda: QuotaGuard(on_event=async_hook), "not async"),
        (lambda: Limits(), "rpm, tpm or both"),
        (lambda: Limits(rpm=0), "rpm must be"),
        (lambda: Limits(rpm=5, margin=80), "such as 0.8"),
        (lambda: Shrink(max_steps=-1), "max_steps must be"),
    ],
)
def test_a_bad_option_names_its_fix(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": []}, "Name at least one"),
        ({"models": PRO}, "must be a list"),
        ({"models": [PRO, 3]}, "a name or a"),
        ({"models": [" "]}, "blank"),
        ({"models": [PRO], "model": PRO}, "not both"),
        ({"max_wait": 5}, r"guard=QuotaGuard\(max_wait="),
        ({"store": "redis://host"}, r"guard=QuotaGuard\(store="),
    ],
)
def test_a_bad_argument_to_a_wrapper_names_its_fix(framework, gemini, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        framework(None, **arguments)


def test_a_missing_key_names_its_variable(framework):
    with pytest.raises(ValueError, match="GOOGLE_API_KEY"):
        framework(None)


def test_the_default_chain_is_pro_flash_and_flash_lite(framework, gemini, guard):
    llm = framework(guard)
    assert gemini.requests == []
    gemini.script(Failure("daily_quota"), Failure("daily_quota"))
    llm.ask()
    assert [request.model for request in gemini.requests] == [PRO, FLASH, LITE]


def test_a_memory_store_keeps_its_guards_apart_from_the_process(app, gemini):
    gemini.script(Failure("daily_quota"))
    store = MemoryStore()
    app(store=store).ask()
    assert [app(store=store).ask()["model"], app().ask()["model"]] == [FLASH, PRO]


def test_the_environment_names_the_default_store(app, gemini, monkeypatch, tmp_path):
    url = f"sqlite:///{tmp_path}/quota.db"
    monkeypatch.setenv("GEMINI_QUOTA_STORE", url)
    gemini.script(Failure("daily_quota"))
    app().ask()
    monkeypatch.delenv("GEMINI_QUOTA_STORE")
    assert app(store=url).ask()["model"] == FLASH


@pytest.mark.parametrize(
    ("shrink", "changed"),
    [
        (Shrink(documents=False), {"thinking", "max_output_tokens"}),
        (Shrink(documents="auto", thinking=False), {"input_tokens", "max_output_tokens"}),
        (Shrink(documents="auto", output=False), {"input_tokens", "thinking"}),
        (Shrink(documents="auto", min_input_tokens=50_000), {"thinking", "max_output_tokens"}),
        (Shrink(max_steps=0), set()),
    ],
)
def test_each_kind_of_shrinking_can_be_turned_off(app, gemini, shrink, changed):
    gemini.script(Failure("spend_rate"))
    assert set(app(shrink=shrink).ask(long_prompt())["shrunk"] or ()) == changed


def test_one_tenants_pressure_drops_no_documents_of_another(gemini, guard):
    documents = [Document(f"{n} {long_prompt(40)}") for n in range(8)]
    compressor = QuotaAwareCompressor(guard=guard)
    gemini.script(Failure("spend_rate"))
    LangChain(guard).ask()
    assert len(compressor.compress_documents(documents, "Why?")) == 4
    LangChain(guard, api_key="tenant")
    assert len(compressor.compress_documents(documents, "Why?")) == 8
