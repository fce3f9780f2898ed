import logging
import os
import subprocess
import sys
import threading

import pytest
from tiktoken_ext import openai_public

from gemini_quota._shrink import tokens as _tokens
from gemini_quota._shrink.tokens import (
    Scale,
    best_count,
    estimate,
    load_tokenizer,
    size,
)
from gemini_quota._values.prompt import Turn
from tests.shrink.corpus import chinese, context


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        pytest.param("", 0, id="empty"),
        pytest.param("word" * 1_000, 1_000, id="ascii"),
        pytest.param(chinese(100), 100, id="short-cjk"),
        pytest.param(chinese(100_000), 100_000, id="long-cjk"),
        pytest.param("word" * 10_000 + "é", 10_000, id="one-accent"),
        pytest.param("word" * 10_000 + chinese(40_000), 50_000, id="halves"),
        pytest.param("中a" * 32_768, 40_960, id="alternating"),
        pytest.param("\ud800" * 10, 10, id="lone-surrogates"),
    ],
)
def test_estimate_follows_the_script(text, tokens):
    assert estimate(text) == pytest.approx(tokens, rel=0.05)


def test_size_includes_what_cannot_be_cut():
    turns = [Turn("system", ("word",)), Turn("user", ("word", "word"), 1_000)]
    assert size(turns) == 3 + 1_000


def test_scaled_turns_add_up_to_the_corrected_size(either_counter):
    turns = [Turn("system", (context(2_000),)), Turn("user", (chinese(500),), 1_000)]
    assert sum(map(Scale(turns, 7_777).turn, turns)) == pytest.approx(7_777)


@pytest.mark.parametrize("text", ["<|endoftext|>", "<|fim_prefix|>", "ab \ud800 cd ef"])
def test_special_tokens_and_lone_surrogates_count_as_plain_text(either_counter, text):
    assert best_count()(text) > 1


def test_tiktoken_never_sees_a_long_run(monkeypatch):
    lengths = []
    monkeypatch.setattr(_tokens, "_encode", lambda text: lengths.append(len(text)) or [0])
    best_count()("a" * 1_000_000)
    assert sum(lengths) == 1_000_000
    assert max(lengths) <= 1_024


class TestLoading:
    @pytest.fixture(autouse=True)
    def not_loaded(self, monkeypatch):
        monkeypatch.setattr(_tokens, "_encode", None)
        monkeypatch.setattr(_tokens, "_loaders", {})

    def finish_loading(self):
        _tokens._loaders[os.getpid()].join()

    def test_tiktoken_takes_over_except_from_a_count_in_use(self, tiktoken_encode):
        text = "1, 2, 3, 4, 5"
        earlier = best_count()
        load_tokenizer()
        self.finish_loading()
        assert best_count()(text) == len(tiktoken_encode(text)) != estimate(text)
        assert earlier(text) == estimate(text)

    def test_a_download_that_hangs_and_fails_leaves_the_estimate(self, monkeypatch, caplog):
        give_up = threading.Event()

        def download():
            give_up.wait()
            raise OSError("offline")

        monkeypatch.setattr(openai_public, "cl100k_base", download)
        caplog.set_level(logging.INFO, "gemini_quota")
        load_tokenizer()
        assert best_count()("word" * 9) == 9

        give_up.set()
        self.finish_loading()
        load_tokenizer()
        self.finish_loading()
        assert best_count()("word" * 9) == 9
        [record] = caplog.records
        assert record.levelno == logging.INFO
        assert "TIKTOKEN_CACHE_DIR" in record.message

    def test_a_fork_does_not_rely_on_its_parents_loader(self, tiktoken_encode):
        _tokens._loaders[os.getppid()] = threading.Thread()
        load_tokenizer()
        self.finish_loading()
        assert best_count()("1, 2, 3") == len(tiktoken_encode("1, 2, 3"))


def test_importing_does_not_import_tiktoken():
    code = "import sys, gemini_quota._shrink.ranking; print('tiktoken' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
