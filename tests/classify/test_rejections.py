import pytest

from gemini_quota import classify
from gemini_quota._classify.rejections import (
    BatchLimit,
    batch_limit,
    named_setting,
    unsupported_feature,
)
from tests.classify.payloads import MINUTE, MODEL, quota, rpc

BECAUSE = "Unable to submit request because"
RANGE = "but the supported range is from 1 (inclusive) to"

BATCHES = {
    f"{BECAUSE} the input token count is 31000 but the model supports up to 20000.": (
        BatchLimit("tokens", 20_000)
    ),
    "The input token count (9000) exceeds the maximum number of tokens allowed (8,192).": (
        BatchLimit("tokens", 8_192)
    ),
    "The input is too long.": BatchLimit("tokens", None),
    f"{BECAUSE} it has a batchSize value of 300 {RANGE} 251 (exclusive).": BatchLimit("texts", 250),
    f"{BECAUSE} it has a batchSize value of 9 {RANGE} 2 (exclusive).": BatchLimit("texts", 1),
    "250 instance(s) is allowed per prediction. Actual: 300": BatchLimit("texts", 250),
    "* BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch\n": (
        BatchLimit("texts", 100)
    ),
    "This model only supports one input per request.": BatchLimit("texts", 1),
    f"{BECAUSE} it included too many instances.": BatchLimit("texts", None),
    "Request payload size exceeds the limit: 4194304 bytes.": BatchLimit("bytes", 4_194_304),
    f"{BECAUSE} it has an outputDimensionality value of 9999 {RANGE} 3073 (exclusive).": None,
    "Invalid value at 'requests[0]', \"at most 5 texts\"": None,
    "The text content is empty.": None,
}
FEATURES = {
    "include_thoughts": [
        f"{BECAUSE} Thinking_config.include_thoughts is only enabled when thinking is enabled.",
        "includeThoughts is not supported for this model.",
    ],
    "thinking": [
        "Thinking level is not supported for this model.",
        "Thinking level MINIMAL is not supported for this model. Please retry with another.",
        "Budget 0 is invalid. This model only works in thinking mode.",
        "The thinking budget 64 is invalid. Please choose a value between 128 and 32768.",
        f"{BECAUSE} The model does not support setting thinking_budget to 0.",
        f"Thinking is not enabled for models/{MODEL}",
    ],
    "max_output_tokens": [
        f"{BECAUSE} it has a maxOutputTokens value of 70000 {RANGE} 8193 (exclusive).",
        "max_output_tokens must be at least 16.",
    ],
    "other": [
        "Function calling with a response mime type: 'application/json' is unsupported",
        f"Developer instruction is not enabled for models/{MODEL}",
        "Function calling is not enabled for models/gemini-9-flash-thinking-exp",
        "This model doesn't support tools. See https://ai.google.dev/gemini-api/docs/thinking",
        "This model only supports text output.",
        "Built-in tools and Function Calling cannot be combined in the same request.",
        "Requests ending with a model turn are not supported.",
    ],
    None: [
        "Request contains an invalid argument.",
        "You can only set only one of thinking budget and thinking level.",
        f"{BECAUSE} thinking_budget and thinking_level are not supported together.",
        "Invalid value at 'generation_config.thinking_config.thinking_level', \"not supported\"",
        "* GenerateContentRequest.generation_config.max_output_tokens: must be positive.",
        "Function call is missing a thought_signature in functionCall parts.",
        "Unsupported MIME type: application/zip",
        "* GenerateContentRequest.tools[0].parameters.format: only 'enum' is not supported",
        "User location is not supported for the API use.",
    ],
}


@pytest.mark.parametrize(("message", "limit"), BATCHES.items())
def test_a_batch_that_is_too_large_gives_its_limit(message, limit):
    assert batch_limit(classify(rpc(400, message))) == limit


def test_a_quota_is_no_limit_on_a_batch():
    assert batch_limit(classify(quota({MINUTE: 100}))) is None
    assert batch_limit(classify(rpc(429, "At most 100 requests are allowed."))) is None


@pytest.mark.parametrize(
    ("feature", "message"), [(name, each) for name in FEATURES for each in FEATURES[name]]
)
def test_a_feature_that_the_model_lacks_is_told_from_a_malformed_request(feature, message):
    cause = classify(rpc(400, message))
    assert ((named_setting(cause) or "other") if unsupported_feature(cause) else None) == feature
