"""`splitvane serve`."""

import os
import sys
from pathlib import Path

import click
import structlog

from splitvane import logs
from splitvane.app import roles
from splitvane.app.restart import RestartFiles
from splitvane.cli.options import config_option
from splitvane.config.loading import load
from splitvane.config.root import Config

log = structlog.get_logger()


@click.command()
@config_option
@click.option(
    "--role",
    type=click.Choice(["all", "proxy", "hub", "scorer"]),
    default="all",
    show_default=True,
    help="With replicas, run one hub and any number of proxies and scorers, joined by Redis.",
)
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True, help="Proxy processes.")
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), help="debug adds exceptions' messages."
)
def serve(config_path: Path, role: roles.Role, workers: int, log_level: str | None) -> None:
    """Run the proxy and the hub until SIGTERM or Ctrl-C, which lets open replies finish."""
    config = load(config_path)
    if log_level:
        os.environ[logs.LEVEL_VARIABLE] = log_level  # Its children read it there.
    logs.configure()
    roles.serve(config_path, config, role, workers, lambda: _announce(config, role, workers))


@click.command()
@config_option
@click.option("--timeout", type=click.FloatRange(1), default=120, show_default=True, help="Seconds to wait for it.")
def restart(config_path: Path, timeout: float) -> None:
    """Restart the running `serve` on the installed version and the present config, refusing no connection.

    Open replies finish in the old workers. If the config or the new version is faulty, nothing changes.
    """
    RestartFiles(load(config_path)).ask(timeout)
    click.echo("Restarted. The new workers are serving, and the old ones are finishing their open replies.")


def _announce(config: Config, role: roles.Role, workers: int) -> None:
    if role == "scorer":
        log.info("serving", role=role, redis=config.redis, scorers=list(config.scorers))
        return
    if role != "all" and not config.redis:
        log.warning("no_redis", hint="With no `redis` in the config, the proxy and the hub must share one data folder.")
    if sys.stderr.isatty():
        click.echo(welcome(config, role, workers), err=True)
        return
    proxy = {"listen": config.listen_address.url, "workers": workers} if role != "hub" else {}
    hub = {"admin": config.admin_address.url, "experiments": list(config.experiments)} if role != "proxy" else {}
    log.info("serving", role=role, **proxy, **hub)


def welcome(config: Config, role: roles.Role, workers: int) -> str:
    rows = {}
    if role != "hub":
        listen = config.listen_address.url
        rows["Proxy"] = f"{listen} -> {config.upstream}" + (f" ({workers} workers)" if workers > 1 else "")
        rows["Feedback"] = f"{listen}/splitvane/feedback"
    if role != "proxy":
        rows["Dashboard"] = config.admin_address.url
        tests = [f"{name} ({', '.join(table.arms)})" for name, table in config.experiments.items()]
        rows["Experiments"] = "; ".join(tests) or "none yet, so requests are recorded and relayed as they come"
    if config.redis:
        rows["Redis"] = config.redis
    rows["Data"] = str(config.data)
    lines = [
        click.style("splitvane is serving.", bold=True),
        "",
        *(f"  {key:<12} {text}" for key, text in rows.items()),
    ]
    if role != "hub":
        lines += ["", f"Set your client's base URL to {listen}/v1, and name each user in the X-Splitvane-User header."]
    return "\n".join([*lines, "`splitvane report` shows the results. Ctrl-C stops it.", ""])
