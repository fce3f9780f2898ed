import uuid
from pathlib import Path


def as_another_process(url):
    """Another spelling of the URL, which gets a connection, a queue and a memory of its own."""
    name = uuid.uuid4().hex
    if url.startswith("redis"):
        return f"{url}?client_name={name}"
    folder = Path(url.removeprefix("sqlite:///")).parents[1]
    (folder / name).symlink_to(folder)
    return url.replace("/ledger/", f"/{name}/ledger/")
