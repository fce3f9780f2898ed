"""What is known about a pool's quota, and how each request changes that.

`state` is the data. `window`, `pace`, `admission` and `outcomes` are pure functions over it.
`ledger` applies them through a store, and `lobby` queues this process's waiting calls.
"""
