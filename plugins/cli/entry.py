"""The console script. A well-formed `mulligan run` starts from here, because importing click would double its cost."""

import atexit
import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["run"] and sys.platform == "linux":
        from ..local.options import read_plain

        if request := read_plain(sys.argv[2:]):
            from ..local.main import start

            start(request)
    gc.set_threshold(50_000)  # imports and a large cluster's records make many objects, and no garbage
    atexit.register(gc.freeze)  # nor is there any to look for at the end
    from .main import main as command_line

    command_line(prog_name="mulligan")
