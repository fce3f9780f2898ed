import subprocess
import sys


def test_star_import_and_a_call_need_neither_langchain_nor_langgraph(gemini):
    code = """
import sys
sys.modules["langchain"] = sys.modules["langgraph"] = None
from langchain_gemini_quota import *
list(quota_aware(QuotaAwareChatModel() | str).stream("Hello"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(gemini.answered) == 1
