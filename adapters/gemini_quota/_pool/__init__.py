"""This process's view of a pool: the ledger's client, wait queues and status."""
