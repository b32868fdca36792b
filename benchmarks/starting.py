"""The start of `tile-opt` beside that of `xdsl-opt`. Exits with 1 if it takes twice as long."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import fastest


def starting():
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as tiny:
        tiny.write("func.func @f(%x: i32) -> i32 {\n  func.return %x : i32\n}\n")
        tiny.flush()

        def seconds(command, path):
            line = [Path(sys.executable).with_name(command), path]
            return fastest(lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True))

        theirs, ours = seconds("xdsl-opt", tiny.name), seconds("tile-opt", tiny.name)
    print(f"tile-opt, tiny file: {ours:.2f} s, {ours / theirs:.2f} times xdsl-opt (at most 2)")
    return ours <= 2 * theirs


if __name__ == "__main__":
    sys.exit(not starting())
