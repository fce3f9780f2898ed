"""The right remedy for each Gemini 429. This package imports no framework."""

from lazy_loader import attach_stub as _attach_stub

# The names in `__init__.pyi` load on first use, so a user of `classify` does not pay for the guard.
__getattr__, __dir__, __all__ = _attach_stub(__name__, __file__)
