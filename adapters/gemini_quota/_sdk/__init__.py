"""What every integration does with the google-genai SDK.

The SDK comes with an extra, so it is imported only inside functions. An integration can
therefore import this package first, and then say which extra is missing.
"""
