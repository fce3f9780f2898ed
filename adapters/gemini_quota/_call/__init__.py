"""One call: every request that it takes to get one reply from a chain of models, or to give up.

Nothing here knows of HTTP, JSON or a framework. The wire describes the call as a `CallSpec`, sends
what the call plans, and tells it what came back as a `Reading`.

Terms
-----
A *candidate* is one model of the chain: its *route*, which is how its request sets it up, and what
has happened to it in this call. The *history* is all the candidates together. A *hold* turns the
call away from a candidate for now, and a *skip reason* does so for good.

A request begins as an *ask*, which `quote` prices for the ledger. Once admitted it has a
*reservation*, and gets a *plan*, which says how it differs from what the user asked for. An
*attempt* is a plan that has been sent.

One call's way through
----------------------
1. `next_step` reads the history and the options, and chooses one of four `steps`:

   Send     Ask the ledger about a model. If it agrees, `plan` the request and send it.
   Wait     Sleep, in line with other calls, until a hold or a backoff should be over.
   Listen   Wait for the attempts in flight. Under a deadline, another may go beside them.
   Fail     Raise a `QuotaError` that says what became of each model.

2. A hold goes into the history, so another caller's refusal counts like this call's own.

3. An attempt that fails is classified. `recorder` tells the ledger and the history, and the call
   returns to step 1. An error with no remedy is raised, unless `refit` can withdraw a setting that
   the guard itself brought to this model.

4. The first attempt that gives content is the call's answer, and all others are given up. When its
   reply has ended, its reservation is settled, and `reporter` emits the call's last event.

A call does no I/O. It is a generator of `effects`, which `drive` performs for a thread or for a
task, so every decision is written once for both.

Invariants
----------
- A call is never sent again once its reader may have seen content.
- Whatever a call reserves is given back, however the call ends.
- Every request that Google may bill counts in the call's cost, also one that was given up.
- An answer that the guard's own output cap has cut is asked for again or raised, never returned.
- A call belongs to the `blocks` that were open when it began, wherever it is read later.
- A call's last event is one `answer` or one `failure`.
"""
