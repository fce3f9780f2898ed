"""Whose error is it? Other vendors use the same statuses and even the same sentences."""

import re

_GEMINI = r"gemini|gemma|generativelanguage|aiplatform|cloudcode-pa|ai\.(?:google\.)?dev|vertex.?ai"
_GOOGLE_SHAPE = r"""google\.rpc\.|RESOURCE_EXHAUSTED|status["']: ?["'][A-Z_]{8,}["']"""
_OTHERS = (
    r"openai\.com|anthropic|\bgroq\b|\bgpt-\d|\bclaude-|insufficient_quota|overloaded_error"
    r"|ThrottlingException|api\.github\.com|\b(?!type\.|www\.|oauth2\.)\w++\.googleapis\.com"
)


def points_to_gemini(*, reply: str, address: str, request: str) -> bool:
    """Whether the reply, the URL or the model asked for shows that the call went to Gemini."""
    if re.search(_GEMINI, f"{address} {reply}", re.I):
        return True
    if re.search(r'"model": ?"[\w/-]{0,40}gemini', request):
        return True
    return bool(re.search(_GOOGLE_SHAPE, reply)) and not is_foreign(f"{address} {reply}")


def is_foreign(text: str) -> bool:
    """Whether the text names another service and not Gemini."""
    return bool(re.search(_OTHERS, text, re.I)) and not re.search(_GEMINI, text, re.I)
