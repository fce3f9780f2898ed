"""Everything that an integration may import, apart from the package's public names."""

from gemini_quota._batch.together import as_completed, blocking, blocking_items, together
from gemini_quota._call.exchange import (
    PLACEHOLDER_SIGNATURE,
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    Exchange,
    Reading,
    T,
    Unary,
)
from gemini_quota._call.isolation import OwnBlocks, isolated, keeping_blocks
from gemini_quota._call.stream import Streaming
from gemini_quota._integration.answer import arun, astream, joined, run, stream
from gemini_quota._integration.arguments import (
    check_model,
    check_settings,
    check_spelling,
    chosen_embedding_model,
    chosen_guard,
    chosen_models,
    model_list,
)
from gemini_quota._integration.calls import (
    adopt,
    aservable,
    attributed,
    cached_report,
    check_prices,
    declared_tokens,
    has_deadline,
    one_deadline,
    scopes_of,
    servable,
)
from gemini_quota._integration.embedding import (
    MOST_TEXTS,
    Embedded,
    EmbeddingExchange,
    Vectors,
    aembed,
    embed,
)
from gemini_quota._integration.hearing import CutShortError
from gemini_quota._integration.retrieval import documents_to_keep
from gemini_quota._integration.tap import tap_of, tapped
from gemini_quota._runtime.extras import needs_extra
from gemini_quota._runtime.interrupt import interruptible, interruptible_items
from gemini_quota._sdk.client import default_http_options, project_of
from gemini_quota._sdk.config import (
    CallType,
    one_request,
    route_of,
    with_api_version,
    with_output,
    with_tier,
)
from gemini_quota._sdk.contents import contents_of, contents_to_embed
from gemini_quota._sdk.demands import Config, Demands
from gemini_quota._sdk.reply import ending
from gemini_quota._sdk.stand_in import Senders, original_of, senders_of, stand_in
from gemini_quota._sdk.tier import is_batch, plain_name, refuse_batch
from gemini_quota._sdk.usage import interaction_usage
from gemini_quota._sdk.window import context_window
from gemini_quota._shrink.media import Media, media_of
from gemini_quota._shrink.tokens import estimate, size
from gemini_quota._values.price import Usage
from gemini_quota._values.prompt import Role, Turn, rewritten
from gemini_quota._values.route import TUNING, Project, Route, Thinking
