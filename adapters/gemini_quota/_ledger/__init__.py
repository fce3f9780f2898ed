"""The ledger decides whether a request may be sent now, and learns from what becomes of it.

Nothing here does I/O or reads a clock. Each function takes a `PoolState` and the time, and returns
the next state. Memory and SQLite run it under a lock. Redis takes the difference that it makes, and
it runs again if another process came first. So the same code serves one process and a fleet.

Terms
-----
A *pool* is one Google project. A request has a *load*: so many requests, input tokens and dollars.
A *window* holds recent loads, each with the time at which it stops counting. A *meter* holds the
windows and all else that is known about one model, or about the pool as a whole.

A *limit* allows an amount of one *measure*, over a *period*, for a *scope*:

    scope    measure                  period            comes from                when it is reached
    model    requests, input tokens   a minute          `Limits`, or a refusal    calls wait
    model    requests                 a day             `Limits`                  calls stop
    pool     dollars                  ten minutes       `Budget`, or a refusal    calls wait
    pool     dollars                  a day, a month    `Budget`                  calls stop
    tenant   dollars                  as for the pool   `tenant_budget`           as for the pool
    job      dollars                  all time          `max_cost`                calls stop

Dollars are kept in an *account*. A tenant and a job each have an account of their own, and a
request is reserved there before it is put to the pool. So is a request whose *payer*, the pool that
holds its guard's money, is not the pool that it goes to. No process has an entry of its own. What
processes hold in flight is summed in a *cohort* for the second in which they were last heard.

A declared limit travels with each request, so guards with different limits can share one ledger.
A learned limit is kept in the state as an *estimate*. Now and then one request goes beyond an
estimate, as a *test* of whether Google has raised the limit.

A *closure* stops all requests to a model or a pool after a refusal, like an open circuit breaker.
When it is due to end, one request goes as the *probe*. If that is not refused, the rest follow.

Calls that wait in one process for about the same room form a *line*, and only the first of them
asks the ledger. *Background* calls yield to *normal* ones, which somebody is waiting for. After the
spend limit has refused normal calls, the pool is under *pressure*, and requests are made cheaper.

One request's way through
-------------------------
1. The call presents an `Ask` to `admission.admit`, which puts it to every rule:
   `breaker`  Is the model or the pool closed?
   `caps`     Could it break a budget, even with an output cap, or a limit on the day's requests?
   `pacing`   Does the load fit each rolling limit, or when will it?
   `reserve`  Would it take room that is kept for calls that go first?
   `queues`   Would it delay a call, in any process, whose turn comes first?
2. If a rule objects, the reply is a `Hold` with the reason and the wait. The call leaves a *claim*
   so that it keeps its turn, and asks again later. Otherwise the ask is *admitted*: its estimated
   load is *reserved*, and it comes back with its time of sending.
3. The request is sent. `outcomes` then *settles* it, which replaces the reservation with what it
   used. For a refusal, `refusals` also records a closure or an estimate, as the table in `remedy`
   directs.

Invariants
----------
- A request counts once it, or its `lease`, is admitted. Two callers never get the same room.
- Every request is settled once at most. The claims of a killed process lapse, and its requests
  count as usual answers.
- Money that a store has lost is restored from the copies of living processes (`outage`).
- A hold always says when to ask again, and no closure lasts an hour without a probe.
- No normal call is paced until a limit is declared or a refusal has shown one.
- The size of the state does not depend on the rate of requests, on tenants, or on processes.
- The state holds no key, prompt or message from the server.
"""
