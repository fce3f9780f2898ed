"""gemini-quota for the google-genai client itself."""

from gemini_quota._runtime.extras import needs_extra

with needs_extra("genai", "gemini_quota.genai"):
    from gemini_quota.genai._client import quota_aware
    from gemini_quota.genai._report import report_of

__all__ = ["quota_aware", "report_of"]
