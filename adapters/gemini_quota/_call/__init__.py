"""One guarded call, from its first admission to its answer or its `QuotaError`.

An integration describes the call as an `Exchange`. `next_step` reads the call's `History` and
decides whether to send, wait or fail. `Call` carries that out, but does no I/O itself: it yields
`effects`, which `drive` performs for a thread or for a task.

Each model of the chain appears three times. Its `Route` is how the user set it up, its `Target`
asks the ledger on its behalf, and its `Candidate` is what has happened to it in this call. A hold
turns the call away from a model for now, and a skip reason for good. A request that is admitted
gets a `Plan` and is sent as a `Flight`, whose outcome the `Recorder` books.
"""
