"""Checks that the environment holds the upstream keys that a config names."""

from pathlib import Path

from splitvane.config.root import Config
from splitvane.config.secrets import secret_in
from splitvane.errors import UserError


def missing_keys(config: Config) -> list[str]:
    named = {"api_key_env": config.api_key_env} | {
        f"experiments.{name}.arms.{arm_name}.api_key_env": arm.api_key_env
        for name, experiment in config.experiments.items()
        for arm_name, arm in experiment.arms.items()
    }
    return [
        f"{key} names {variable}, which is not set. Export it, and start splitvane from there."
        for key, variable in named.items()
        if variable and not secret_in(variable)
    ]


def require_keys(config: Config, path: Path) -> None:
    if missing := missing_keys(config):
        raise UserError("\n".join(f"{path}: {fault}" for fault in missing))
