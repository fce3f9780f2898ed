"""What is known about a pool's quota, and how each request changes that. All of it is pure.

`state` is the data, and `remedy` the table of what each kind of error calls for. `admission`
decides whether a request may be sent, and `outcomes` and `refusals` record how it went.
"""
