"""Checks that the environment holds the keys that a config names."""

from collections.abc import Mapping
from pathlib import Path

from splitvane.config.root import Config
from splitvane.config.scorers import JudgeConfig
from splitvane.config.secrets import secret_in
from splitvane.errors import UserError


def _unset(named: Mapping[str, str | None]) -> list[str]:
    return [
        f"{key} names {variable}, which is not set. Export it, and start splitvane from there."
        for key, variable in named.items()
        if variable and not secret_in(variable)
    ]


def missing_judge_keys(config: Config) -> list[str]:
    """These do not stop `serve`, as traffic does not wait on a judge."""
    judges = {name: table for name, table in config.scorers.items() if isinstance(table, JudgeConfig)}
    return _unset(
        {
            f"scorers.{name}: api_key_env of {member.model}": member.api_key_env
            for name, table in judges.items()
            for member in table.polled
        }
    )


def missing_keys(config: Config) -> list[str]:
    named = {"api_key_env": config.api_key_env} | {
        f"experiments.{name}.arms.{arm_name}.api_key_env": arm.api_key_env
        for name, experiment in config.experiments.items()
        for arm_name, arm in experiment.arms.items()
    }
    return _unset(named)


def require_keys(config: Config, path: Path) -> None:
    if missing := missing_keys(config):
        raise UserError("\n".join(f"{path}: {fault}" for fault in missing))
