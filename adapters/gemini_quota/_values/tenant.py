"""A tenant's name may be personal data, so stores and events hold only a digest of it."""

from hashlib import blake2b


def tenant_digest(tenant: str) -> str:
    """Return 16 hex digits that are the same in every process and every version."""
    return blake2b(tenant.encode(errors="surrogatepass"), digest_size=8).hexdigest()
