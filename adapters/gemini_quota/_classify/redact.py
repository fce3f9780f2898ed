"""Remove credentials, which some errors echo and URLs often hold."""

import re

_SECRET = r"""(?x)
      AIza[\w-]{8,} | AQ\.[\w.-]{8,} | ya29\.[\w.-]{8,} | \bsk-[\w-]{16,}
    | (?P<label>
          (?i: \b(?:key|access_token)= | api[_-]?key["']?[ ]?[:=][ ]?["']? | \bbearer\s )
      ) [\w.~+/%=-]+
"""


def redact(text: str) -> str:
    return re.sub(_SECRET, r"\g<label>[redacted]", text)
