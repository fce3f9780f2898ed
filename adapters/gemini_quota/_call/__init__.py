"""One guarded call, from its first admission to its answer or its `QuotaError`.

An integration describes the call as an `Exchange`. `next_step` decides from its `history` whether
to send, wait or fail. `Call` carries that out as `effects`, which only the drivers perform.
"""
