import itertools

_serials = itertools.count(1)


def as_another_process(url):
    """Another spelling of the URL, which gets a connection, a queue and a memory of its own."""
    if url.startswith("redis"):
        return f"{url}?client_name=process{next(_serials)}"
    return url.replace("/ledger/", "/ledger/" + "../ledger/" * next(_serials))
