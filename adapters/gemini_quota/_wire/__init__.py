"""The wire: between a request that the SDK has built, and the reply that it will parse.

    LangChain, LlamaIndex, the bare client   build one request, and parse one reply
      the seam (`_sdk/seam.py`)              hands that request down to us
        the wire                             reads it, fits it to a model, and reads the reply
          the call (`_call/`)                admits, classifies and settles each attempt
            a sender                         HTTP or the batch tier

Down here every framework's request is the same JSON. So each of Google's formats is read in one
place, and whatever the guard repeats is a request and never the user's code.

Terms
-----
An *invocation* is one use of a wrapper. It has the guard, the chain of models, and what only the
framework knows. With automatic function calling it may ask for several answers.

An *answer* is what the SDK asks for once. Gemini 4 gives a long one in *parts*, and a stream that
breaks can go on from its last *checkpoint*. Each part is a call of its own, so it is admitted,
retried and billed like any other.

A *form* is one model's request in one of the formats: `generate_content`, `interactions` or
`embeddings`. It tells the call what the request asks for, applies the call's plan to it, and reads
each chunk of the reply. A *response* is all the chunks of one attempt.

One answer's way through
------------------------
1. An integration runs its stock model with the client of an `Invocation`.
2. The seam gives the request to an `Answer`, which makes a `Part` of it.
3. If a job's file has the part's reply, it is `stored`, and nothing is sent. Otherwise a call runs.
   A fallback's request is built only when its turn comes, by the SDK or by the fallback's own stock
   model, so it has that model's settings, key and endpoint. If it answers in another format, the
   answer pauses until that stock model has been run to parse it.
4. The `Response` passes chunks on as soon as that is safe, and raises an error that arrives inside
   a 200. The last chunk waits until the call is settled, and carries the report.
5. If the answer goes on, the SDK asks again, and the next part goes to the model that began it.

Invariants
----------
- The SDK gets a whole answer or an error. Only the user's own cap may end one early, and only text.
- No chunk is passed on that Gemini could write again.
- A request is never changed in place, so each attempt starts from what the user asked for.
- An answer is stored under the digest of the request to the first model, whichever model gave it.
"""
