"""Everything that an integration may import, apart from the public names and `needs_extra`."""

from gemini_quota._batch.together import as_completed, blocking, blocking_items, together
from gemini_quota._call.effects import Either, Steps
from gemini_quota._call.isolation import OwnBlocks, isolated, keeping_blocks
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
    attributed,
    check_models,
    check_prices,
    deadline_of,
    declared_tokens,
    has_caller_cap,
    one_deadline,
    scopes_of,
)
from gemini_quota._integration.errors import (
    ClientQuotaError,
    GenaiQuotaError,
    ServerQuotaError,
    status_for,
)
from gemini_quota._integration.retrieval import documents_to_keep
from gemini_quota._runtime.interrupt import interruptible, interruptible_items
from gemini_quota._runtime.threads import in_thread, running_loop
from gemini_quota._sdk.names import context_window
from gemini_quota._sdk.request import Request
from gemini_quota._sdk.seam import (
    SHORTEST_DEADLINE,
    Interrupted,
    built,
    check_sdk,
    default_http_options,
    interaction_errors,
    original_of,
    parsed,
    project_of,
)
from gemini_quota._sdk.tier import TIERS, is_batch, plain_name
from gemini_quota._values.events import REPORT_KEY
from gemini_quota._values.route import Project
from gemini_quota._wire.client import client_for, guarded, servable
from gemini_quota._wire.form import REPORT_HEADER, changed, fields
from gemini_quota._wire.invocation import SIGNED_AT_KEY, Invocation, Model, OtherApi, signers_of
from gemini_quota._wire.response import Response
from gemini_quota._wire.texts import MOST_TEXTS

Vectors = list[list[float]]
