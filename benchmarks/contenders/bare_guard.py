from benchmarks.contenders import Client
from gemini_quota import QuotaGuard
from gemini_quota._call.drive import arun, run
from gemini_quota._call.exchange import Attempt, Unary
from gemini_quota._guard import policy_of
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Account, Route


class _Canned(Unary[str]):
    """A call with no framework and no server, so that all of its cost is the guard's."""

    def __init__(self, routes: list[Route], text: str) -> None:
        self.routes, self.turns = routes, [Turn("user", (text,))]

    def send(self, attempt: Attempt) -> str:
        return "An answer."

    async def asend(self, attempt: Attempt) -> str:
        return self.send(attempt)


def build(models: list[str], guard: QuotaGuard | None = None) -> Client:
    policy = policy_of(guard or QuotaGuard())
    routes = [Route(model, Account("endpoint", "credential")) for model in models]
    return Client(
        lambda text: run(policy, _Canned(routes, text)),
        lambda text: arun(policy, _Canned(routes, text)),
        str,
    )
