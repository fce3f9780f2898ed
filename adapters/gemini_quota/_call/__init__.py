"""One guarded call, from its first admission to its answer or its `QuotaError`.

An integration describes the call as an `Exchange`. `Call` makes every decision and never sleeps
or sends; `drive`, `stream` and `embed` do both for it, in a thread or in a task.
"""
