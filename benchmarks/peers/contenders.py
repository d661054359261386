"""Installs, configures and starts each proxy. Each listens on loopback, and knows no upstream but the mock."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path

from benchmarks.peers.load import Endpoint
from benchmarks.peers.workloads import OPENING, PROMPTS
from tests.support.needs import free_port

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "splitvane-benchmarks"
TLS = "+tls"
"""Ends the name of a contender that reaches the mock over TLS."""
PACKAGES = {
    "tensorzero": ("tensorzero==2026.6.0", "openai"),
    "litellm": ("litellm[proxy]==1.108.22",),
    "vllm-router": ("vllm-router==0.1.17",),
}


@dataclass
class Contender:
    command: list[str]
    endpoint: Endpoint
    environment: dict[str, str] = field(default_factory=dict)
    admin_port: int | None = None
    """Only splitvane has one here."""
    scores: bool = False
    streams: int = 100
    holds_streams: bool = True


def installed(name: str) -> Path:
    """The `bin` folder of a peer's own environment, which is made on first use."""
    folder = CACHE / f"{name}-{PACKAGES[name][0].partition('==')[2]}"
    if not (folder / "complete").exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *PACKAGES[name]], check=True)
        (folder / "complete").touch()
    return folder / "bin"


def _authority(folder: Path) -> Path:
    """The mock runs in the folder above each proxy's."""
    return folder.parent / "ca.pem"


def splitvane(folder: Path, mock: str, *, scores: bool = False) -> Contender:
    """At default settings. With `scores`, it has the scorers that `splitvane init` writes."""
    port, admin = free_port(), free_port()
    starter = files("splitvane.cli").joinpath("starter.toml").read_text()
    (config := folder / "splitvane.toml").write_text(f"""
        upstream = "{mock}"
        listen = "127.0.0.1:{port}"
        admin = "127.0.0.1:{admin}"
        {f'http.ca_file = "{_authority(folder)}"' if mock.startswith("https") else ""}
        [experiments.benchmark]
        match.prompt_contains = "{OPENING}"
        arms.a.prompt = "{PROMPTS["A"]}"
        arms.b.prompt = "{PROMPTS["B"]}"
        {starter[starter.index("[scorers.") :] if scores else ""}
    """)
    command = [sys.executable, "-m", "splitvane", "serve", "-c", str(config)]
    return Contender(command, Endpoint(port, versions="AB"), admin_port=admin, scores=scores)


def tensorzero(folder: Path, mock: str) -> Contender:
    for version in "AB":
        (folder / f"{version}.minijinja").write_text(PROMPTS[version])
    (config := folder / "tensorzero.toml").write_text(f"""
        [gateway]
        disable_pseudonymous_usage_analytics = true
        observability.enabled = false
        [models.mock]
        routing = ["mock"]
        providers.mock = {{ type = "openai", model_name = "mock", api_base = "{mock}/v1/", api_key_location = "none" }}
        [functions.agent]
        type = "chat"
        variants.a = {{ type = "chat_completion", model = "mock", system_template = "A.minijinja", weight = 0.5 }}
        variants.b = {{ type = "chat_completion", model = "mock", system_template = "B.minijinja", weight = 0.5 }}
    """)
    # The gateway in the wheel picks its own loopback port.
    script = f"""
import signal, tensorzero.tensorzero as native
gateway = native._start_http_gateway(
    config_file={str(config)!r}, clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
signal.pause()
"""
    return Contender(
        [str(installed("tensorzero") / "python"), "-c", script],
        Endpoint(0, "/openai", "tensorzero::function_name::agent", "AB"),
        {"TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1", "RUST_LOG": "error"}
        | ({"SSL_CERT_FILE": str(_authority(folder))} if mock.startswith("https") else {}),
    )


def litellm(folder: Path, mock: str) -> Contender:
    port, key = free_port(), f"sk-{secrets.token_hex(32)}"
    model = {"model": "openai/mock", "api_base": f"{mock}/v1", "api_key": "none", "weight": 1}
    models = [{"model_name": "mock", "litellm_params": model, "model_info": {"id": name}} for name in "ab"]
    (config := folder / "litellm.yaml").write_text(
        json.dumps({"model_list": models, "litellm_settings": {"telemetry": False}})
    )
    # Without these it fetches files when it starts.
    local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    return Contender(
        [str(installed("litellm") / "litellm"), "--config", str(config), "--host", "127.0.0.1", "--port", str(port)],
        Endpoint(port, key=key),
        {f"LITELLM_LOCAL_{name}": "True" for name in local} | {"LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": key},
        streams=20,
        holds_streams=False,
    )


def vllm_router(folder: Path, mock: str) -> Contender:
    port = free_port()
    options = (
        f"--host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {free_port()} "
        f"--worker-urls {mock} --policy consistent_hash --log-level error"
    )
    return Contender([str(installed("vllm-router") / "vllm-router"), *options.split()], Endpoint(port))


def nginx(folder: Path, mock: str) -> Contender:
    port = free_port()
    program = shutil.which("nginx") or sys.exit("nginx is not installed. Install it, or leave it out with --peers.")
    temporary = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    pools = " ".join(f"upstream {arm} {{ server {mock.removeprefix('http://')}; keepalive 256; }}" for arm in "ab")
    (config := folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            access_log off; keepalive_requests 1000000; client_body_buffer_size 256k; {temporary} {pools}
            split_clients $http_x_user_id $arm {{ 50% a; * b; }}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location / {{
                    proxy_pass http://$arm; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
                }}
            }}
        }}
    """)
    return Contender([program, "-e", "stderr", "-c", str(config)], Endpoint(port))


CONTENDERS: dict[str, Callable[[Path, str], Contender]] = {
    "splitvane": splitvane,
    f"splitvane{TLS}": splitvane,
    "splitvane+scorers": partial(splitvane, scores=True),
    "tensorzero": tensorzero,
    f"tensorzero{TLS}": tensorzero,
    "litellm": litellm,
    "vllm-router": vllm_router,
    "nginx": nginx,
}
