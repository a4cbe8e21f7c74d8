"""Names for the site's files."""

import hashlib
import json
import re


def slug(readable: str, identity: object) -> str:
    """A file name that stays the same from one publishing to the next, so links last."""
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', readable).strip('-.')[:80]}-{digest}"
