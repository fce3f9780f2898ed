"""Which settings a call leaves out for one model, after that model has answered with a 400.

Only two kinds of setting are ever left out: those that the guard has changed itself, and those that
were meant for another model and have come along to this one. Many 400s do not say what is wrong,
so such settings are withdrawn one after another until the model answers.
"""

import re
from collections.abc import Hashable, Sequence

from gemini_quota._classify.rejections import may_suit_another, named_setting, unsupported_feature
from gemini_quota._values.diagnosis import Diagnosis, Kind

Setting = tuple[str, Hashable]
"""A setting's name, and its value where a model may accept another."""

CAP: Setting = ("max_output_tokens", None)
THOUGHTS: Setting = ("include_thoughts", None)
SIGNATURES: Setting = ("thought_signature", None)
"""Other models' thoughts and their signatures, which Gemma rejects without saying so."""
CUT: Setting = ("cut", None)
"""The guard's changes to the prompt. They differ with each call, so they are never remembered."""


class Refit:
    def __init__(self, known: set[Setting]) -> None:
        """`known` is what this process has learned that the model rejects. It is added to."""
        self._known = known
        self._withdrawn: set[Setting] = set()
        self._named: set[Setting] = set()
        self._latest: set[Setting] = set()

    def __contains__(self, setting: object) -> bool:
        """Whether the setting must not be sent."""
        return setting in self._withdrawn or setting in self._known

    def withdraw(self, optional: Sequence[Setting], cause: Diagnosis) -> bool:
        """Withdraws the likeliest of a request's `optional` settings, if one may be the `cause`."""
        named = [setting for setting in optional if _names(cause, setting[0])]
        is_vague = may_suit_another(cause) and not unsupported_feature(cause)
        if not (suspects := named or (optional if is_vague and not named_setting(cause) else ())):
            return False
        self._latest = {suspects[0]}
        self._withdrawn |= self._latest
        self._named.update(named[:1])
        return True

    def answered(self) -> None:
        """Remembers what the errors named, and the last withdrawal, which made the difference.

        Nothing is remembered before an answer, so a request that is simply wrong teaches nothing.
        """
        self._known |= (self._named | self._latest) - {CUT}


def _names(cause: Diagnosis, name: str) -> bool:
    feature = named_setting(cause)
    if feature or cause.kind is not Kind.BAD_REQUEST:
        # include_thoughts is a part of the thinking settings, and an error may name only those.
        return feature == name or (feature, name) == ("thinking", "include_thoughts")
    # Gemini says "Penalty is not enabled" of both penalties.
    words = "penalty" if name.endswith("penalty") else name.replace("_", ".?")
    return bool(re.search(rf"(?<![a-z]){words}\b", cause.message, re.IGNORECASE))
