"""The phrases that identify an error, as patterns for lower-cased text.

Each must be specific enough to stand without a status: "billing", "quota" and "capacity" all
appear in errors of several kinds. Gaps are bounded, which keeps matching linear, and
`re.IGNORECASE` would make it several times slower.
"""


def _any(*phrases: str) -> str:
    return "|".join(phrases)


SPEND_RATE = _any(r"spend(?:ing)?[- ]based rate", r"spend(?:ing)?[ _]rate")
BILLING = _any(
    r"spend(?:ing)?[ _]cap\b",
    r"monthly (?:spend(?:ing)?|usage|billing) (?:limit|cap)",
    r"prepa(?:y|id|yment) (?:credits?|balance)",
    r"credits (?:are|have been) (?:depleted|exhausted)",
    r"billing_(?:disabled|not_active)",
    r"billing account.{0,80}?(?:disabled|closed|suspended|delinquent|past due|good standing)",
    r"requires billing to be enabled",
    r"billing (?:is not enabled|(?:is|has been) disabled)",
    r"not available in your country.{0,20}?enable billing",
    r"dunning decision",
)
STORAGE = _any(r"cachedcontentstorage", r"file_?storage_?bytes", r"storage (?:quota|limit)")
PAID_ONLY = _any(
    r"(?:doesn.t|does not) have a free (?:quota )?tier",
    r"only (?:accessible|available) (?:to|on|for) (?:billed users|paid (?:plans|tiers?))",
)
DAILY_QUOTA = _any(r"\bquota_exhausted\b", r"(?:exhausted|reached) your daily .{0,40}?quota")
IDENTICAL_PAYLOAD = r"identical (?:request )?payloads?"
RATE_LIMIT = _any(
    r"\brate_limit_exceeded\b", r"quota will reset (?:after|in)", r"maximum concurrent se"
)
CAPACITY = _any(
    r"capacity_exhausted",
    r"no capacity available",
    r"exceeded the provisioned throughput",
    # Vertex's shared pool. The Gemini API's bare 429 reads "Resource has been exhausted".
    r"resource exhausted[.,] please try again later",
    r"/error-code-429",
    r"out of capacity",
)
HIGH_LOAD = r"experiencing high load"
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
# Vertex says this of the sum over a batch of embeddings too.
REQUEST_LIMIT = r"input token count.{0,40}?model supports up to (?P<limit>\d{1,15})"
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
    r"\b(?:files|cachedcontents)/[\w-]{1,80}\W{1,3}(?:is |was )?not found",
)
MODEL_UNAVAILABLE = _any(
    r"model_not_found",
    r"\bmodel(?:s/| )\S{1,200}+ (?:is |was |has been )?"
    r"(?:not found|no longer (?:available|supported)|deprecated|retired|shut down|does not exist)",
    r"\b(?:this|the|requested) model (?:is |was |has been )?"
    r"(?:not found|no longer available|deprecated|retired|discontinued|does not exist)",
    r"\bmodel (?:is )?not found",
    r"is not found for api ver",
    # A close frame is cut before it says what is wrong with the model.
    r"(?:\(policy violation\)|1008 none\.) publisher model",
    r"no endpoints found for",
)
AUTH = _any(
    r"api[ _]key (?:not valid|expired|not found|was reported as leaked)",
    r"pass a valid api key",
    r"api_key_(?:invalid|expired|\w{1,30}_blocked)",
    r"consumer_(?:suspended|invalid)|service_disabled",
    r"consumer .{1,120}? has been suspended",
    r"project has been denied access",
    r"api has not been used in project",
    r"location is not supported for the api",
    r"(?:invalid|missing required) authentication credential",
    r"insufficient authentication scopes",
    r"allow unregistered callers",
    r"caller does not have permission",
    r"api keys are not supported by this api",
    r"google\.auth\.exceptions\.(?:defaultcredentials|refresh)error",
)
# Vertex's client gets a token before its request, and the token service can be down too.
TOKEN_SERVICE_DOWN = (
    r"(?:refresherror|unable to acquire impersonated credentials).{0,300}?"
    r"(?:internal_failure|server_error|temporarily_unavailable|(?:code|status|error)\W{1,4}50[0234])"
)
NETWORK = _any(
    TOKEN_SERVICE_DOWN,
    r"httpx2?\.(?:(?:connect|read|write|pool)(?:error|timeout)|remoteprotocolerror)",
    r"aiohttp\.client_exceptions\.(?:client(?:connect|os|payload)|server)\w{1,30}",
    r"requests\.exceptions\.(?:connectionerror|(?:connect|read)timeout)",
    r"google(?:connection|timeout)error:|google\.auth\.exceptions\.transporterror",
    r"server disconnected without sending a response",
    r"failed to connect to all addresses|dns resolution failed",
    r"typeerror: fetch failed",
    r"response payload is not completed|peer closed connection without sending complete",
)
# Any client of any host fails in these words, so a log must show that the call was to Gemini.
TRANSPORT = _any(
    r"(?<![\w.])(?:(?:connect|read|write|pool)(?:error|timeout)|remoteprotocolerror)[(:>]",
    r"(?:client(?:connect|os|payload)|server(?:disconnected|timeout))\w{0,20}error[(:>]",
    r"(?:connection(?:reset|refused|aborted)?|\btimeout|\bssl|ssleof|brokenpipe)error[(:]",
    r"keepalive ping timeout|no close frame received|timed out during (?:opening )?handshake",
    r"\b(?:econnreset|econnrefused|etimedout|enotfound|eai_again)\b|socket hang up|: fetch failed",
    r"context deadline exceeded|i/o timeout|tls handshake timeout|dial tcp|connection reset by",
    r"(?:sockettimeout|unknownhost|\bsocket|\bconnect)exception|httpclient\.timeout of",
)
# The request is sound, and will pass once something on Google's side is ready.
NOT_READY = _any(
    r"service (?:agents?|accounts?) (?:is|are) (?:still )?being (?:provisioned|created|set up)",
    r"\bfile \S{1,200}+ is not in an active state",
    r"\b(?:file|video) (?:\S{1,200}+ )?is still (?:being )?process",
)
# Gemini fetches a request's URLs itself, and reports a failure with its crawler's status, such as
# "URL_REJECTED-REJECTED_RATE_LIMITED". The sentences before that status are always the same.
FETCH_LASTS = r"\burl_(?:roboted|error-(?!\w{0,30}(?:timeout|429|5xx))|rejected-\w{0,30}robots)"
_PASSES = (
    r"time[d _]{0,2}out|deadline|throttl|rate[ _-]limit|too[ _]many|overload|hostload|rpc_"
    r"|unreachable|unavailable|temporar|transient|connection (?:was )?reset|429|5xx"
)
FETCH_PASSES = _any(
    r"\burl_(?:timeout|unreachable|transient)",
    rf"\burl_(?:rejected|error)-\w{{0,40}}?(?:{_PASSES})",
    # The reason must begin a word, so that one inside the URL does not count.
    r"(?:cannot|could not|unable to|failed to|error(?: while)?) (?:fetch|download|retriev)"
    rf".{{0,60}}?\b(?:ur[li]|file|image|video|audio|media)\b.{{0,300}}? (?:{_PASSES})",
    r"(?:timeout|timed out) (?:while )?(?:fetch|download|retriev)ing",
)
# What a proxy in front of Gemini sends as plain text.
GATEWAY = r"upstream connect error|no healthy upstream|upstream request timeout"
TRY_LATER = _any(
    r"(?:try again|retry)(?: (?:the|your) request)? "
    r"(?:later|shortly|(?:in|after) (?:a few|a couple|a moment|a while|some|several|\d))",
    r"wait (?:for )?(?:a few|a couple of|several|\d{1,4}) (?:second|minute)s?",
    r"temporarily unavailable",
)
OVERLOADED = _any(
    r"model is overloaded",
    r"experiencing high demand",
    r"service is currently unavailable",
    r"deadline expired before operation",
    r"an internal error has occurred\. please retry",
    r"internal error encountered\.",
    r"failed due to an internal server issue",
    GATEWAY,
)
BAD_REQUEST = _any(
    r"request contains an invalid argument",
    r"invalid json payload received",
    r"cannot fetch content from the provided url",
    r"unable to submit request because",
    r"request payload size exceeds",
    r"(?:missing a|corrupted|invalid) thought[ _]signature|thought signature is not valid",
    r"thinking[ _](?:level|budget).{0,40}?(?:not supported|invalid)|only works in thinking mode",
    r"cachedcontent.{0,80}?(?:has to be the same|can not be used)",
    r"\bgeneratecontentrequest\.\w{1,40}",
    r"function (?:call|response) turn comes immediately after",
)
# What follows these is the request's own text, which may say anything.
QUOTES_REQUEST = r"invalid json payload|invalid value at|unknown name|base64 decoding failed"

ALL = _any(*(pattern for name, pattern in globals().items() if name.isupper())).replace(
    "?P<limit>", "?:"
)
