"""What identifies our instances. UIDs derive from content, so that an archive stores a repeated export only once."""

import hashlib
import uuid

SOFTWARE = "VertebraFracture"  # the Manufacturer of every instance


def derive_uid(*parts: object) -> str:
    """Return a UID under the UUID root 2.25 that depends only on `parts`, which are bytes or have a stable repr."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else ascii(part).encode()).digest())
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, digest.hexdigest()).int}"
