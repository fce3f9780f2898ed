"""When a project is spent, go on with another project, then Vertex AI, then another vendor.

Quota belongs to a project, so a second key of the same project adds nothing. Google's terms
forbid circumventing limits, so name only a project that you run for reasons of its own.

With `--live`, each step is taken if its variable is set:

    BACKUP_API_KEY   a key of another project
    VERTEX_PROJECT   a Google Cloud project, reached with your application default credentials
    OTHER_MODEL      "provider:model" for `init_chat_model`, with that provider's package and key

In the simulation, the other vendor is LangChain's fake chat model, which repeats one sentence.
"""

import os

from _simulator import simulator_or_live
from google.auth.credentials import Credentials
from google.oauth2.credentials import Credentials as Token
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel, FakeListChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel

FLASH = "gemini-flash-latest"


def build_llm(
    guard: QuotaGuard, other_vendor: BaseChatModel | None, credentials: Credentials | None = None
) -> Runnable[LanguageModelInput, AIMessage]:
    models: list[str | ChatGoogleGenerativeAI] = [FLASH]
    if key := os.environ.get("BACKUP_API_KEY"):
        models.append(ChatGoogleGenerativeAI(model=FLASH, api_key=key))
    if project := os.environ.get("VERTEX_PROJECT"):
        vertex = {"vertexai": True, "project": project, "location": "global"}
        models.append(ChatGoogleGenerativeAI(model=FLASH, credentials=credentials, **vertex))
    gemini = QuotaAwareChatModel(models=models, guard=guard)
    if other_vendor is None:
        return gemini
    # Only for quota and outages: a bad key or a bad request should be seen and fixed.
    return gemini.with_fallbacks([other_vendor], exceptions_to_handle=(QuotaError,))


if __name__ == "__main__":
    with simulator_or_live({FLASH: Quota(rpd=2)}) as run:
        if run.live:
            vendor = init_chat_model(name) if (name := os.environ.get("OTHER_MODEL")) else None
            credentials = None
        else:
            os.environ.update(BACKUP_API_KEY="simulated-backup", VERTEX_PROJECT="simulated-project")
            credentials = Token("simulated-token")
            vendor = FakeListChatModel(responses=["A fake chat model stands in for the vendor."])

        guard = QuotaGuard(pool="main", fallback_after=10, clock=run.clock)
        llm = build_llm(guard, vendor, credentials)
        for n in range(1, 9):
            with guard.track() as events:
                message = llm.invoke(f"What is {n} squared?")
            # `pool=` names the first project. The others go by a fingerprint.
            pools = [f"pool {event.pool}" for event in events if event.type == "answer"]
            print(f"{n}. {pools[0] if pools else 'other vendor'}: {message.text}")
