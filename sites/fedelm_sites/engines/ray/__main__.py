"""Start this host's node of a lasting cluster, in place of the one that it had. `ray up` runs this."""

import argparse
import fcntl
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fedelm.errors import FedelmError, require
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.ray.cluster import Cluster
from fedelm_sites.engines.ray.process import SITE_LABEL, Driver, started

FOLDER = ".fedelm"
"""In the user's home. It holds the token, the site's log and the node's process id."""


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("command", choices=["start"])
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--autoscaling-config", type=_path, metavar="FILE", help="start the head")
    kind.add_argument("--address", metavar="HOST:PORT", help="join this head")
    parser.add_argument("--port", type=int, default=6379, help="the head's own port")
    parser.add_argument("--name", help="the site that this node is")
    parser.add_argument("--ports", metavar="FIRST-LAST", help="the ports that this host listens on")
    parser.add_argument("--tls", type=_path, metavar="FOLDER", help="certificates of your own")
    parser.add_argument("--plaintext", action="store_true", help="send the token and all else unencrypted")
    return parser


def main() -> None:
    arguments = command_line().parse_args()
    ready, tell = os.pipe()
    if os.fork():
        os.close(tell)
        sys.exit(0 if os.read(ready, 1) else 1)
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with _only_node(), _node(arguments) as driver:
            driver.ask("is_member")
            print(f"The node is running. Ray's logs are in {driver.home}/session_latest/logs.", flush=True)
            # ssh waits for as long as anything holds its streams.
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            os.write(tell, b".")
            driver.ask("outlast_membership")
    except FedelmError as error:
        sys.exit(f"Error: {error.message}\n{error.detail}".strip())


@contextmanager
def _only_node() -> Iterator[None]:
    """End the node that an earlier call started. While the file is locked, the id in it is that node's."""
    (Path.home() / FOLDER).mkdir(mode=0o700, exist_ok=True)
    with (Path.home() / FOLDER / f"node-{os.uname().nodename}.pid").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            with suppress(ProcessLookupError, ValueError):
                os.kill(int(file.read()), signal.SIGTERM)
            fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield


def _node(arguments: argparse.Namespace) -> AbstractContextManager[Driver]:
    config, address, needed = arguments.autoscaling_config, arguments.address, [f"~/{FOLDER}"]
    if config:
        file = json.loads(config.read_text())
        address = f"{file['provider']['head_ip']}:{arguments.port}"
        needed += [*file["file_mounts"], file["auth"].get("ssh_private_key", "")]
    deployment = Deployment(
        address=address, ports=arguments.ports, tls=arguments.tls, plaintext=arguments.plaintext
    )
    cluster = Cluster(deployment)
    require(config or cluster.answers(), f"No Ray head answers at {address}.")
    labels = {SITE_LABEL: arguments.name} if arguments.name else {}
    node = replace(cluster.node(head=bool(config)), labels=labels, autoscaling_config=config)
    return started(node, {Path.home() / Path(path).parts[1] for path in needed if path.startswith("~/")})


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()


if __name__ == "__main__":
    main()
