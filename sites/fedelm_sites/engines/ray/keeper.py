"""Runs a command, and ends all its descendants when standard input closes, as when the caller dies.

    python keeper.py FOLDER GRACE_SECONDS DESCRIPTOR COMMAND...

The command inherits the descriptor. The folder is removed at the end.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
KILL_SECONDS = 10.0


def keep(folder: str, grace: float, descriptor: int, command: list[str]) -> None:
    if sys.platform == "linux":
        # Orphans come here and not to init, so that they can be waited for.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A service manager signals every process of a unit. The caller will close standard input.
    signal.signal(signal.SIGTERM, lambda *_: None)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor], process_group=0)
    os.close(descriptor)
    os.read(0, 1)
    if not (grace and _ended(child.pid, signal.SIGTERM, grace)):
        _ended(child.pid, signal.SIGKILL, KILL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


def _ended(group: int, number: int, seconds: float) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
        except ChildProcessError:
            return True
    return False


if __name__ == "__main__":
    keep(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
