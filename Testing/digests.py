"""Files are compared by hash, since pytest can take over an hour to diff large byte strings."""

import hashlib


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
