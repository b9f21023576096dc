"""Starting a Ray node inside the driver, and connecting to it.

`ray.init` cannot choose a head's port, and `ray start` cannot skip the look-up of its own address. So this
file, alone in fedelm, uses Ray's private start-up classes, and Ray's minor version is pinned.
"""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._common.network_utils import build_address
from ray._private import node as ray_node
from ray._private import parameter, services, worker
from ray.exceptions import AuthenticationError

from fedelm.errors import InputError
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.ray.process import Node

_raylet: Any = ray._raylet  # Its stubs leave out what is used here.

NAMESPACE = "fedelm"
HEAD_TRIES = 2
OBJECT_STORE_BYTES = 100 * 2**20
_SERVICES = ("node_manager_port", "object_manager_port")
_AGENTS = ("--dashboard_agent_command", "--runtime_env_agent_command")
_AGENT_PORTS = (
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.RUNTIME_ENV_AGENT_PORT_NAME,
)
_UNUSED_PORT = -1
_IDLE = 'sh -c "exec cat"'
"""It ignores further arguments, and ends when the node closes its input."""


def start(node: Node) -> None:
    head = build_address(node.head_ip, node.head_port)
    vars(services)["get_node_ip_address"] = lambda address=None: node.ip
    # Without a dashboard, all that this server does is gather usage statistics.
    vars(services)["start_api_server"] = lambda *_, **__: ("", None)
    vars(services)["start_ray_process"] = partial(_without_agents, services.start_ray_process)
    options: dict[str, Any] = dict.fromkeys(_SERVICES, 0) | dict(zip(_SERVICES, node.ports, strict=False))
    options |= {"gcs_server_port": node.head_port} if node.head else {"gcs_address": head}
    parameters = parameter.RayParams(
        node_ip_address=node.ip,
        num_cpus=node.workers,
        num_gpus=0,
        resources={"TPU": 0},
        labels=node.labels,
        object_store_memory=OBJECT_STORE_BYTES,
        worker_port_list=",".join(map(str, node.ports[len(_SERVICES) :])) or None,
        temp_dir=str(Path.home()),
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=not node.autoscaling_config,
        autoscaling_config=node.autoscaling_config,
        **options,
    )
    try:
        running = ray_node.Node(parameters, head=node.head, shutdown_at_exit=False)
    except AuthenticationError:
        raise InputError(
            f"The Ray head at {head} refused this token: give its own, with --token-file or FEDELM_TOKEN. "
            "A cluster that you start yourself needs RAY_AUTH_MODE=token."
        ) from None
    except RuntimeError as error:
        if len(versions := re.findall(r"Ray: (\S+)\s+Python: (\S+)", str(error))) != 2:
            raise
        theirs, ours = (f"Ray {pair[0]} on Python {pair[1]}" for pair in versions)
        raise InputError(
            f"The head at {head} runs {theirs}, and this host {ours}: install the same versions on both."
        ) from None
    worker._global_node = running
    worker.connect(running, running.session_name, mode=worker.SCRIPT_MODE, namespace=NAMESPACE)
    worker.global_worker.set_load_code_from_local(False)


def _without_agents(launch: Callable[..., object], command: list[str], *more: Any, **named: Any) -> object:
    """A node insists on two agents, to feed a dashboard and to install packages, and waits for their ports.

    Each would be a Python process that fedelm has no use for.
    """
    flags = dict(word.split("=", 1) for word in command if "=" in word)
    if _AGENTS[0] in flags:
        for name in _AGENT_PORTS:
            _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, _UNUSED_PORT)
        command = [word for word in command if not word.startswith(_AGENTS)]
        command += [f"{flag}={_IDLE}" for flag in _AGENTS]
    return launch(command, *more, **named)


def outlast_membership() -> None:
    while any(is_member() for _ in range(HEAD_TRIES)):
        time.sleep(PULSE_SECONDS)


def is_member() -> bool:
    """Whether the head answers, is the one that this node joined, and still counts the node as alive."""
    node = ray.NodeID.from_hex(ray.get_runtime_context().get_node_id())
    try:
        return all(worker.global_worker.gcs_client.check_alive([node], timeout=SILENCE_SECONDS))
    except ray.exceptions.RayError:
        return False
