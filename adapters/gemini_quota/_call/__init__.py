"""One guarded call, from its first admission to its answer or its `QuotaError`.

An integration describes the call as an `Exchange`. `next_step` reads the call's `History` and
decides whether to send, wait or fail. `Call` carries that out, but does no I/O itself: it yields
`effects`, which `drive` performs for a thread or for a task.
"""
