"""What we know of the google-genai SDK and of Gemini's names.

The SDK comes with an extra. Only `seam.py` imports it, and the core loads without `seam.py`.
"""
