"""The batch tier: many calls' requests, sent to Gemini's Batch API as a few jobs.

A call to a `@batch` model is an ordinary call. The ledger admits it, the framework builds its
request, and its answer is read, billed and reported as usual. Only the sending differs.

1. `sender.py` takes the place of HTTP for the wire. It turns the request into rows (one, or
   one for each text to embed), and sleeps in a gatherer's `lobby.py` until they are answered.
2. `gatherer.py` serves one model of one account. When rows stop arriving, it first looks for them
   in `record.py`, in case an interrupted run has submitted them already. The others join the
   `backlog.py`, which decides how many of them Gemini's queue will take, and when.
3. A job is written to the record, then created through `api.py`, and polled until it ends. Each
   row's response goes back to the wire as if it had come over HTTP.
4. A row's error is raised as the SDK's error. `_call/batch_row.py` decides whether the call sends
   the row again, moves to its next model, or fails.

A gatherer has no thread or task of its own. One of the waiting callers does its work, so it runs
on the callers' clock and event loop, and nothing is left running when the last caller has gone.

`together.py` starts many calls at once for the integrations, and with `receipts.py` makes the
answers of an interrupted batch collectable again.
"""
