"""The phrases that give an error away, as case-insensitive patterns.

Each must be specific enough to stand without a status: "billing", "quota" and "capacity" all
appear in errors of several kinds. Gaps are bounded, which keeps matching linear.
"""


def _any(*phrases: str) -> str:
    return "|".join(phrases)


SPEND_RATE = _any(r"spend(?:ing)?[- ]based rate", r"spend(?:ing)?[ _]rate")
BILLING = _any(
    r"spend(?:ing)?[ _]cap\b",
    r"monthly (?:spend(?:ing)?|usage|billing) (?:limit|cap)",
    r"prepa(?:y|id|yment) (?:credits?|balance)",
    r"credits (?:are|have been) (?:depleted|exhausted)",
    r"BILLING_(?:DISABLED|NOT_ACTIVE)",
    r"billing account.{0,80}?(?:disabled|closed|suspended|delinquent|past due|good standing)",
    r"requires billing to be enabled",
    r"billing (?:is not enabled|(?:is|has been) disabled)",
    r"not available in your country.{0,20}?enable billing",
    r"dunning decision",
)
STORAGE = _any(r"CachedContentStorage", r"file_?storage_?bytes", r"storage (?:quota|limit)")
PAID_ONLY = _any(
    r"(?:doesn.t|does not) have a free (?:quota )?tier",
    r"only (?:accessible|available) (?:to|on|for) (?:billed users|paid (?:plans|tiers?))",
)
DAILY_QUOTA = _any(r"\bQUOTA_EXHAUSTED\b", r"(?:exhausted|reached) your daily .{0,40}?quota")
IDENTICAL_PAYLOAD = r"identical (?:request )?payloads?"
RATE_LIMIT = _any(r"\bRATE_LIMIT_EXCEEDED\b", r"quota will reset (?:after|in)")
CAPACITY = _any(
    r"CAPACITY_EXHAUSTED",
    r"no capacity available",
    r"exceeded the provisioned throughput",
    # Vertex's shared pool. The Gemini API's bare 429 reads "Resource has been exhausted".
    r"resource exhausted[.,] please try again later",
    r"/error-code-429",
    r"out of capacity",
)
UNKNOWN_429 = _any(
    r"resource has been exhausted",
    r"exceeded your current quota",
    r"not have enough quota",
    r"rate limit exceeded for model",
    r"temporarily rate-limited upstream",
    r"sending automated queries",
    # "The upstream is saturated": one-api and new-api gateways put it in place of any 429.
    r"上游负载已饱和",
)
CONTEXT_LIMIT = (
    r"(?:input token count.{0,40}?(?:number of tokens allowed|only supports up to)"
    r"|maximum context length is) \(?(?P<limit>\d{1,15})"
)
CONTEXT_OVERFLOW = _any(
    r"input token count.{0,40}?exceeds",
    r"exceeds the maximum number of (?:input )?tokens",
    r"(?:input|prompt|request).{0,40}?exceed.{0,40}?(?:context (?:window|length)|token limit)",
    r"(?:input(?: context)?|prompt) is too long",
    r"context_?(?:length|window)_?exceeded",
)
MISSING_RESOURCE = _any(
    r"permission to access the file",
    r"cached ?content.{0,60}?(?:not found|expired)",
    r"\b(?:files|cachedContents)/[\w-]{1,80}\W{1,3}(?:is |was )?not found",
)
MODEL_UNAVAILABLE = _any(
    r"model_not_found",
    r"\bmodel(?:s/| )\S{1,200}+ (?:is |was |has been )?"
    r"(?:not found|no longer (?:available|supported)|deprecated|retired|shut down|does not exist)",
    r"\b(?:this|the|requested) model (?:is |was |has been )?"
    r"(?:not found|no longer available|deprecated|retired|discontinued|does not exist)",
    r"\bmodel (?:is )?not found",
    r"is not found for API version",
    r"no endpoints found for",
)
AUTH = _any(
    r"API[ _]key (?:not valid|expired|not found|was reported as leaked)",
    r"pass a valid API key",
    r"API_KEY_(?:INVALID|EXPIRED|\w{1,30}_BLOCKED)",
    r"CONSUMER_(?:SUSPENDED|INVALID)|SERVICE_DISABLED",
    r"consumer .{1,120}? has been suspended",
    r"project has been denied access",
    r"API has not been used in project",
    r"location is not supported for the API",
    r"(?:invalid|missing required) authentication credential",
    r"insufficient authentication scopes",
    r"allow unregistered callers",
    r"API keys are not supported by this API",
    r"google\.auth\.exceptions\.(?:DefaultCredentials|Refresh)Error",
)
NETWORK = _any(
    r"httpx2?\.(?:(?:Connect|Read|Write|Pool)(?:Error|Timeout)|RemoteProtocolError)",
    r"aiohttp\.client_exceptions\.(?:Client(?:Connect|OS|Payload)|Server)\w{1,30}",
    r"requests\.exceptions\.(?:ConnectionError|(?:Connect|Read)Timeout)",
    r"Google(?:Connection|Timeout)Error:|google\.auth\.exceptions\.TransportError",
    r"server disconnected without sending a response",
    r"failed to connect to all addresses|DNS resolution failed",
    r"TypeError: fetch failed",
)
OVERLOADED = _any(
    r"model is overloaded",
    r"experiencing high demand",
    r"service is currently unavailable",
    r"deadline expired before operation",
    r"an internal error has occurred\. please retry",
    r"internal error encountered\.",
)
BAD_REQUEST = _any(
    r"request contains an invalid argument",
    r"invalid JSON payload received",
    r"unable to submit request because",
    r"request payload size exceeds",
    r"(?:missing a|corrupted|invalid) thought[ _]signature|thought signature is not valid",
    r"thinking[ _](?:level|budget).{0,40}?(?:not supported|invalid)|only works in thinking mode",
    r"CachedContent.{0,80}?(?:has to be the same|can not be used)",
    r"\bGenerateContentRequest\.\w{1,40}",
    r"function (?:call|response) turn comes immediately after",
)
