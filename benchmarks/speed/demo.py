"""Seconds from `ninesight demo` to its first recognised gesture, with cold and then warm caches."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"XDG_CACHE_HOME": cache_directory, "NUMBA_CACHE_DIR": f"{cache_directory}/numba"}
        command = [Path(sys.executable).with_name("ninesight"), "demo", "--json"]
        for run_name in "first", "later":
            start_s = time.monotonic()
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
                if not process.stdout.readline():
                    sys.exit("The demo recognised nothing.")
                print(f"{run_name} run: {time.monotonic() - start_s:.1f} s")
                process.terminate()
