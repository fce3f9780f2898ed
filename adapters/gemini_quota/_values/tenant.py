"""A tenant's name may be personal data, so stores and events hold only a digest of it."""

from hashlib import blake2b


def tenant_digest(tenant: str) -> str:
    """Return 16 hex digits that are the same in every process and every version."""
    return blake2b(tenant.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def keys_for(request: bytes, tenant: str | None) -> tuple[bytes, ...]:
    """Return the keys under which a tenant may find a stored answer to a request's digest.

    A new answer is stored under the first, which only this tenant has. The last is the key of an
    answer that was bought for no tenant, and goes to whoever asks.
    """
    if tenant is None:
        return (request,)
    return blake2b(request + tenant.encode(), digest_size=16).digest(), request
