"""The `evalchef` process."""

import gc
import os

# polars keeps freed memory for over a second, which is longer than saving a large run takes, so the copies add up.
ALLOCATOR = {"_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}


def run() -> int:
    # The libraries make millions of objects that live for good. Collecting among them costs a fifth of a short command.
    gc.set_threshold(400_000)
    for name, value in ALLOCATOR.items():
        os.environ.setdefault(name, value)
    from evalchef_pipelines.cli import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    raise SystemExit(run())
