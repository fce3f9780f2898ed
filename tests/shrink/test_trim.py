from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gemini_quota._shrink.abridge import MARKER
from gemini_quota._shrink.history import MARKERS
from gemini_quota._shrink.tokens import size
from gemini_quota._shrink.trim import plan_cut, why_left_whole
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Turn
from tests.shrink.corpus import chinese, context, is_abridged, passage

# The counter matters to a plan only through `Scale`, which test_tokens.py tries with both.
pytestmark = [
    pytest.mark.usefixtures("either_counter"),
    pytest.mark.parametrize("either_counter", ["estimate"], indirect=True),
]

QUESTION = "Which passage names the harbour?"
FACT = "This one names the harbour."
AUTO = Shrink(history=True, documents="auto")
CALL = Turn("model", fixed_tokens=20, calls_tools=True)


def turn(role, *texts):
    return Turn(role, texts)


def plan(turns, steps=1, documents=True, history=True):
    shrink = Shrink(documents=documents, history=history)
    return plan_cut(turns, tokens=size(turns), steps=steps, shrink=shrink)


def applied(turns, cut):
    return [
        replace(old, texts=tuple(cut.texts.get((at, n), text) for n, text in enumerate(old.texts)))
        for at, old in enumerate(turns)
        if at not in cut.dropped
    ]


def sent(turns, steps=2):
    return "\n".join(text for kept in applied(turns, plan(turns, steps)) for text in kept.texts)


def chat(exchanges):
    return [turn(("user", "model")[n % 2], passage(n, 1_000)) for n in range(2 * exchanges)]


def test_a_small_request_is_left_alone():
    assert plan([*chat(1), turn("user", QUESTION)], steps=2) is None


def test_nothing_is_cut_without_pressure_or_permission():
    turns = [*chat(5), turn("user", context(20_000, first=500))]
    assert plan(turns, steps=0) is None
    assert plan(turns, history=False, documents=False) is None


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_each_step_halves_the_prompt(steps):
    turns = [turn("user", context(40_000))]
    assert 0.9 < size(applied(turns, plan(turns, steps))) / (size(turns) >> steps) < 1.02


def test_the_corrected_size_decides_whether_a_request_is_small():
    cut = plan_cut([turn("user", context(3_000))], tokens=9_000, steps=1, shrink=AUTO)
    assert cut.tokens_before == 9_000
    assert 3_800 < cut.tokens_after <= 4_500


def test_the_oldest_answers_go_first_and_no_more_than_needed():
    turns = [said for n in range(9) for said in (turn("user", "More."), chat(9)[n * 2 + 1])]
    cut = plan([turn("system", "Be brief."), *turns, turn("user", QUESTION)])
    assert cut.texts == {(at, 0): MARKERS["model"] for at in (2, 4, 6, 8, 10)}
    assert not cut.dropped


def test_the_users_long_turns_go_after_the_answers():
    cut = plan([*chat(9), turn("user", QUESTION)], steps=2)
    gone = {at for at, _ in cut.texts}
    assert gone - {8} == {0, 2, 4, 6, *range(1, 18, 2)}


@pytest.mark.parametrize("documents", ["auto", False])
@pytest.mark.parametrize("speaker", [0, 1], ids=["said by the user", "said by the model"])
def test_an_old_exchange_that_matches_the_question_outlives_newer_ones(documents, speaker):
    turns = chat(9)
    turns[2 + speaker] = turn(turns[speaker].role, f"{passage(99, 1_000)} {FACT}")
    cut = plan([*turns, turn("user", QUESTION)], documents=documents)
    gone = {at for at, _ in cut.texts}
    assert {1, 5, 7} <= gone and not gone & {2, 3}


def test_a_document_from_an_earlier_exchange_is_abridged_if_it_is_asked_about():
    document = f"{context(7_000)} {FACT}\n\n{context(9_000, first=500)}"
    turns = [turn("user", document), turn("model", "Read."), turn("user", QUESTION)]
    assert FACT in sent(turns)
    assert size(applied(turns, plan(turns, steps=2))) <= size(turns) / 4


@pytest.mark.parametrize("follow_up", ["Summarise it.", "Translate that into French."])
def test_the_document_that_a_follow_up_refers_to_is_thinned_and_not_dropped(follow_up):
    turns = [turn("user", context(16_000)), turn("model", "Read."), turn("user", follow_up)]
    assert size(applied(turns, plan(turns))) == pytest.approx(size(turns) / 2, rel=0.1)
    assert plan(turns, documents=False) is None


def test_a_question_that_was_asked_before_its_document_still_guides_the_cut():
    document = f"{context(7_000)} {FACT}\n\n{context(9_000, first=500)}"
    prompt = sent([turn("user", QUESTION), turn("model", "Paste it."), turn("user", document)])
    assert QUESTION in prompt
    assert FACT in prompt


@pytest.mark.parametrize("question_at", [0, 100], ids=["first", "last"])
@pytest.mark.parametrize("blocks", [True, False], ids=["blocks", "turns"])
def test_the_passage_that_matches_stays_whole_among_many(question_at, blocks):
    texts = [passage(n, 160) for n in range(100)]
    texts[37] = answer = f"{texts[37]} {FACT}"
    texts.insert(question_at, QUESTION)
    prompt = sent([turn("user", *texts)] if blocks else [turn("user", text) for text in texts])
    assert answer in prompt
    assert QUESTION in prompt


FEW_SHOT = [*chat(3), turn("user", context(10_000))]
RULES = [turn("system", context(10_000)), turn("user", QUESTION)]


@pytest.mark.parametrize(
    ("turns", "call", "reason"),
    [
        (RULES, {}, "system message"),
        (FEW_SHOT, {"has_schema": True}, "schema"),
        (FEW_SHOT, {"text_output": False}, "not text"),
    ],
)
def test_what_is_unsafe_to_cut_is_cut_only_on_request(turns, call, reason):
    def outcome(shrink, steps=1):
        arguments = {"tokens": size(turns), "steps": steps, "shrink": shrink, **call}
        return plan_cut(turns, **arguments), why_left_whole(turns, **arguments)

    cut, why = outcome(AUTO)
    assert cut is None
    assert reason in why
    assert "Shrink(documents=True)" in why
    assert outcome(AUTO, steps=0) == outcome(Shrink(documents=False)) == (None, None)
    cut, why = outcome(Shrink(documents=True))
    assert cut.texts
    assert why is None


def test_with_auto_a_users_document_is_cut_with_nothing_to_explain():
    turns = [turn("system", "Be brief."), *FEW_SHOT]
    assert MARKER in plan(turns, documents="auto").texts[7, 0]
    assert why_left_whole(turns, tokens=size(turns), steps=1, shrink=AUTO) is None


@pytest.mark.parametrize("value", ["Auto", "false", None, 2])
def test_another_value_for_documents_is_refused(value):
    with pytest.raises(ValueError, match='documents must be "ranked", "auto", True or False'):
        Shrink(documents=value)


def test_a_question_split_over_user_turns_stays_together():
    cut = plan([*chat(1), turn("user", context(20_000, first=500)), turn("user", QUESTION)])
    assert cut.texts.keys() == {(0, 0), (1, 0), (2, 0)}
    assert MARKER in cut.texts[2, 0]


def test_a_user_turn_between_a_call_and_its_result_does_not_part_them():
    call = replace(CALL, fixed_tokens=20_000)
    exchange = [turn("user", "Write."), call, turn("user", "Hurry."), turn("tool", "42")]
    assert plan([*exchange, *chat(1), turn("user", QUESTION)]).dropped == {0, 1, 2, 3}


def test_an_old_picture_goes_before_a_short_turn_that_is_older():
    said = [turn("user", "I am Ann."), turn("model", "Hi.")]
    shown = [Turn("user", fixed_tokens=1_120), turn("model", "Nice.")]
    assert min(plan([*said, *shown * 10, turn("user", QUESTION)]).dropped) == 2


def test_short_turns_are_not_given_up_for_a_prompt_that_stays_large_anyway():
    said = [turn("user", "I am Ann."), turn("model", "Hi.")] * 20
    turns = [turn("system", context(20_000)), *said, turn("user", QUESTION)]
    assert plan(turns, documents="ranked") is None


def test_a_large_tool_loop_costs_neither_itself_nor_the_instructions():
    turns = [turn("system", context(3_000)), turn("user", QUESTION)]
    assert plan([*turns, CALL, turn("tool", context(50_000))], steps=2) is None


def test_with_history_kept_an_old_tool_result_is_a_document():
    old = [turn("user", "Look."), CALL, turn("tool", context(20_000)), turn("model", "Seen.")]
    cut = plan([*old, turn("user", QUESTION)], history=False)
    assert not cut.dropped
    assert set(cut.texts) == {(2, 0)}


def test_documents_of_like_size_share_the_cut():
    turns = [turn("user", context(20_000), context(21_000, first=500))]
    first, second = map(len, plan([*turns, turn("user", "Summarise.")]).texts.values())
    assert first == pytest.approx(second, rel=0.1)


def test_a_block_for_each_passage_is_cut_around_a_question_longer_than_any():
    question = passage(999, 1_000)
    turns = [turn("user", "Use these.", *(passage(n, 400) for n in range(50)), question)]
    [after] = applied(turns, cut := plan(turns))
    assert (after.texts[0], after.texts[-1]) == ("Use these.", question)
    assert cut.tokens_after <= size(turns) / 2
    assert size([after]) == pytest.approx(cut.tokens_after, rel=0.02)


def test_a_long_question_in_its_own_message_outlasts_the_context():
    turns = [turn("system", context(10_000)), turn("user", passage(999, 3_000))]
    assert set(plan(turns, steps=2).texts) == {(0, 0)}


def test_long_instructions_in_their_own_message_outlast_the_context():
    turns = [turn("system", passage(999, 3_000)), turn("user", context(10_000))]
    assert set(plan(turns, steps=2).texts) == {(1, 0)}


@pytest.mark.parametrize(
    "messages",
    [
        [("system", "Be exact.\n{documents}\nCite sources."), ("user", "{question}")],
        [("system", "Be exact."), ("user", "{documents}\n\n{question}\nCite sources.")],
        [("user", "Be exact.\nQuestion: {question} \nContext: {documents} \nCite sources.")],
        [("user", "Be exact.\n\n{documents}\n\nQuestion: {question}\nCite sources.")],
    ],
    ids=["in-system", "in-user", "question-first", "question-last"],
)
@pytest.mark.parametrize(
    "documents",
    [context(12_000), context(12_000).replace("\n", "\r\n"), chinese(12_000)],
    ids=["lf", "crlf", "cjk"],
)
def test_rag_prompts_keep_instructions_question_and_first_passage(messages, documents):
    values = {"documents": documents, "question": QUESTION}
    prompt = sent([turn(role, text.format(**values)) for role, text in messages])
    for part in ("Be exact.", "Cite sources.", QUESTION, documents[:200], MARKER):
        assert part in prompt


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("prompts.default_prompts", "DEFAULT_TEXT_QA_PROMPT_TMPL"),
        ("prompts.default_prompts", "DEFAULT_REFINE_PROMPT_TMPL"),
        ("prompts.default_prompts", "DEFAULT_TREE_SUMMARIZE_TMPL"),
        ("prompts.chat_prompts", "CHAT_TEXT_QA_PROMPT"),
        ("prompts.chat_prompts", "CHAT_REFINE_PROMPT"),
        ("prompts.chat_prompts", "CHAT_TREE_SUMMARIZE_PROMPT"),
        ("chat_engine.context", "DEFAULT_CONTEXT_TEMPLATE"),
        ("chat_engine.context", "DEFAULT_REFINE_TEMPLATE"),
        ("chat_engine.condense_plus_context", "DEFAULT_CONTEXT_PROMPT_TEMPLATE"),
        ("chat_engine.condense_plus_context", "DEFAULT_CONTEXT_REFINE_PROMPT_TEMPLATE"),
    ],
)
def test_llamaindex_templates_lose_only_context(module, name):
    template = getattr(pytest.importorskip(f"llama_index.core.{module}"), name)
    if not isinstance(template, str):
        messages = [(message.role.value, message.content) for message in template.message_templates]
    elif "{query_str}" in template:
        messages = [("user", template)]
    else:
        messages = [("system", template), ("user", "{query_str}")]
    values = {"query_str": context(1_200, first=800), "existing_answer": context(1_200, first=900)}
    values |= dict.fromkeys(["context_str", "context_msg"], "<documents>")
    messages = [(role, text.format(**values)) for role, text in messages]

    prompt = sent([turn(r, text.replace("<documents>", context(12_000))) for r, text in messages])
    assert MARKER in prompt
    for _, text in messages:
        assert all(part.strip() in prompt for part in text.split("<documents>"))


def test_refine_keeps_the_query_before_an_answer_longer_than_the_target():
    closing = f"Query: {QUESTION}\nOriginal Answer: {context(5_000, first=900)}\nNew Answer: "
    prompt = sent([turn("user", f"New Context: {context(5_000)}\n{closing}")])
    assert prompt.endswith(closing)


texts = st.builds(
    lambda piece, repeats: piece * repeats,
    st.sampled_from(["", "a", "One two. ", "A line\r\n", "A part.\n\n", "中文。", "<|endoftext|>"]),
    st.sampled_from([1, 30, 300, 2_000]),
)


def turns_of(role, **fields):
    blocks = st.lists(texts, max_size=3).map(tuple)
    return st.builds(Turn, st.just(role), blocks, st.sampled_from([0, 0, 1_000]), **fields)


@st.composite
def conversations(draw):
    turns = draw(st.lists(turns_of("system") | turns_of("model"), max_size=2))
    for _ in range(draw(st.integers(1, 4))):
        turns += draw(st.lists(turns_of("user"), min_size=1, max_size=2))
        for _ in range(draw(st.integers(0, 2))):
            turns.append(draw(turns_of("model", calls_tools=st.just(True))))
            turns += draw(st.lists(turns_of("tool"), min_size=1, max_size=2))
        turns += draw(st.lists(turns_of("model") | turns_of("system"), max_size=1))
    return turns


shrinks = st.builds(
    Shrink,
    history=st.booleans(),
    documents=st.sampled_from(["ranked", "auto", True, False]),
    min_input_tokens=st.sampled_from([0, 500, 4_000]),
)


@settings(max_examples=30)
@given(conversations(), st.floats(0.5, 2), st.integers(0, 4), shrinks)
def test_any_cut_leaves_a_valid_and_smaller_conversation(turns, correction, steps, shrink):
    tokens = round(size(turns) * correction)
    cut = plan_cut(turns, tokens=tokens, steps=steps, shrink=shrink)
    if cut is None:
        return
    assert tokens > shrink.min_input_tokens
    assert 0 <= cut.tokens_after < cut.tokens_before == tokens
    assert shrink.history or not cut.dropped

    spoken = [at for at, each in enumerate(turns) if each.role != "system"]
    last_user = max(at for at in spoken if turns[at].role == "user")
    assert cut.dropped <= set(spoken)
    assert last_user not in cut.dropped
    for before, at in pairwise(spoken):
        assert (before in cut.dropped) == (at in cut.dropped) or turns[at].role == "user"
    for at in spoken:
        if turns[at].role == "tool":
            assert (at in cut.dropped) == (at - 1 in cut.dropped)

    for (at, block), text in cut.texts.items():
        original = turns[at].texts[block]
        assert at not in cut.dropped
        if text.startswith("[This repeats"):
            earlier = applied(turns[: at + 1], cut)
            assert any(original in each.texts for each in earlier if each.role == turns[at].role)
        elif text in MARKERS.values():
            assert shrink.history and at < last_user and turns[at].role != "system"
        else:
            assert at <= last_user and turns[at].role != "model"
            assert shrink.documents in ((True,) if turns[at].role == "system" else (True, "auto"))
            assert is_abridged(text, original)


@settings(max_examples=30)
@given(texts, st.integers(1, 8), st.sampled_from(["system", "user"]), st.integers(1, 3))
def test_any_stuffed_prompt_reaches_its_target_with_its_question(text, repeats, role, steps):
    turns = [turn(role, f"Be exact.\n{text * repeats}\nCite sources."), turn("user", QUESTION)]
    cut = plan(turns, steps)
    assert (cut is None) == (size(turns) <= 4_000)
    if cut:
        documents, question = applied(turns, cut)
        assert cut.tokens_after <= 1.01 * max(4_000, size(turns) >> steps)
        assert documents.texts[0].startswith("Be exact.")
        assert documents.texts[0].endswith("Cite sources.")
        assert question == turns[1]
