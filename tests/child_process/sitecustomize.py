"""What pytest-socket and conftest.py do for the tests, for each subprocess and its workers."""

import os
import signal
import sys

import fixed_prices

LOOPBACK = {"127.0.0.1", "::1", "localhost"}


def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in LOOPBACK:
        # Written down too, since the library may swallow the error.
        with open(os.environ["OTHER_HOSTS_LOG"], "a") as log:  # noqa: PTH123
            print(host, file=log)
        raise OSError(f"Tests may only reach loopback, not {host}.")


fixed_prices.use()
sys.addaudithook(refuse_other_hosts)
# A suite that a shell runs in the background would pass on its deafness to Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
