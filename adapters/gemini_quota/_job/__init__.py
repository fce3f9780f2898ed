"""`guard.job`: a block of calls with its own caps, answers that are kept, and a forecast.

A job is a `Block`, so each call finds it in its context. The call takes the caps into its
`Options`, and its `Reporter` tells the job's `Tally` of every request and of the outcome.
"""
