"""Makes a real site misbehave on cue. With this folder on PYTHONPATH, every Python process runs it at start.

The cue for the site that reads NAME.csv is the file NAME.cue in the folder $CUES. See `commands.Cues`.
"""

import atexit
import gc
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

ROUND = 6

# These short processes would spend a quarter of their time looking for cycles among the imported modules.
gc.set_threshold(100_000)
atexit.register(gc.freeze)


def sabotage_sites(cues):
    from fedelm.federation.site import responder
    from fedelm.federation.site.site import Site
    from fedelm.optim.rounds import Step

    honest = Site.answer

    def sums(site, request):
        reply = honest(site, request)
        site.rounds = getattr(site, "rounds", 0) + 1 if isinstance(request, Step) else 0
        cue = cues / Path(site.source.name).with_suffix(".cue")
        given = cue.read_text() if cue.exists() else ""
        action = given.partition(" ")[0]
        if site.rounds != ROUND:
            return reply
        if action == "hold":
            cue.with_suffix(".held").write_text(f"{os.getpid()}\n")
            while cue.read_text() == given:
                time.sleep(0.05)
        if action == "crash":
            raise KeyError("a cell's SECRET")
        wrong = {"nan": {"W": reply.W * float("nan")}, "shape": {"W": reply.W[1:]}}
        return replace(reply, **wrong.get(action, {}))

    Site.answer = sums
    responder.PROTOCOL += "OTHER_PROTOCOL" in os.environ


command = " ".join(sys.orig_argv)
if "CUES" in os.environ and ("default_worker.py" in sys.orig_argv[1] or "/fedelm " in command):
    sabotage_sites(Path(os.environ["CUES"]))
if "SILENCE" in os.environ and (".ray.driver" in command or "/fedelm " in command):
    from fedelm_sites.engines import silence

    silence.SILENCE_SECONDS = float(os.environ["SILENCE"])
if "OTHER_RAY" in os.environ and ".ray.driver" in command:
    import ray

    ray.__version__ = os.environ["OTHER_RAY"]
