"""The secrets that guard the two ports and Redis. They come from the environment."""

import os

from splitvane.config.root import ADMIN_TOKEN_VARIABLE, Config, is_loopback
from splitvane.errors import UserError
from splitvane.plan import Plan


def secret_in(variable: str) -> str:
    """The variable's value, or empty. Secrets that are mounted from files often end in a newline."""
    return os.environ.get(variable, "").strip()


def admin_token(config: Config) -> str:
    """The admin port's token. It may be empty only on loopback."""
    token = secret_in(ADMIN_TOKEN_VARIABLE)
    if not token and not is_loopback(config.admin_address.host):
        raise UserError(
            f'admin is "{config.admin}", which other machines can reach, but {ADMIN_TOKEN_VARIABLE} is not set. '
            'Set it to a long random token, or set admin to "127.0.0.1:8081".'
        )
    return token


def adds_key(plan: Plan) -> bool:
    """Whether a relayed request may spend a key of ours."""
    arms = (arm for experiment in plan.experiments for arm in experiment.arms)
    return any(upstream and upstream.api_key_env for upstream in (plan.upstream, *(a.change.upstream for a in arms)))


def redis_password(config: Config) -> str | None:
    return _password("redis_password_env", config.redis and config.redis_password_env)


def sentinel_password(config: Config) -> str | None:
    return _password("sentinel_password_env", config.redis and config.sentinel_password_env)


def _password(key: str, variable: str | None) -> str | None:
    if variable and not secret_in(variable):
        raise UserError(f"{key} names {variable}, which is not set. Set it to the password.")
    return secret_in(variable) if variable else None
