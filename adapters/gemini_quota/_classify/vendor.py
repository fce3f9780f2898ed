"""Tells Gemini's errors from other vendors', which use the same statuses and even sentences."""

import re

_GEMINI = (
    r"gemini|gemma|generativelanguage|aiplatform|cloudcode-pa|ai\.(?:google\.)?dev|vertex.?ai"
    r"|google[./\\]?gen(?:erative)?ai|veo-\d|imagen-\d|content from the provided url"
)
_ASKS_FOR_GEMINI = r'"model": ?"[\w/-]{0,40}gemini'
_GOOGLE_STATUS = r"""google\.rpc\.|RESOURCE_EXHAUSTED|status["']: ?["'][A-Z_]{8,}["']"""
_GOOGLE_PAGE = r"\)!!1"
_OTHER_VENDORS = (
    r"openai\.com|anthropic|\bgroq\b|\bgpt-\d|\bclaude-|insufficient_quota|overloaded_error"
    r"|throttlingexception|api\.github\.com"
)
_OTHER_GOOGLE_SERVICES = r"\b(?!type\.|www\.|oauth2\.)\w++\.googleapis\.com"


def points_to_gemini(text: str, request: str = "") -> bool:
    """Whether a reply and its address, or the request's body, show a call to Gemini."""
    if re.search(_GEMINI, text.lower()) or re.search(_ASKS_FOR_GEMINI, request):
        return True
    return bool(re.search(f"{_GOOGLE_STATUS}|{_GOOGLE_PAGE}", text)) and not is_foreign(text)


def is_foreign(text: str) -> bool:
    """Whether the text names another service and not Gemini."""
    if re.search(_GEMINI, text.lower()):
        return False
    if re.search(_OTHER_GOOGLE_SERVICES, text):
        return True
    # Gemini's own error names another vendor if it was asked for that vendor's model.
    return bool(re.search(_OTHER_VENDORS, text.lower())) and not re.search(_GOOGLE_STATUS, text)
