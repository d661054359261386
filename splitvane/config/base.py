"""What every table of the config shares: strictness, and the types of common values."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from splitvane.records import MAX_MAGNITUDE


class ConfigTable(BaseModel):
    """A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def text_of(self, key: str) -> str | None:
        """A text that is given in `key`, or in the file that `key_file` names."""
        inline: str | None = getattr(self, key)
        path: Path | None = getattr(self, f"{key}_file")
        if path is None:
            return inline
        if inline is not None:
            raise SettingError(f"{key}_file", f"is set beside `{key}`. Keep one of them.")
        text = read_text(path, f"{key}_file")
        if not text.strip():
            raise SettingError(f"{key}_file", f"names {path}, which is empty. Write the text in it.")
        return text


class SettingError(ValueError):
    """A fault in one key of the table that is being checked. The message continues a sentence that the key begins."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text):
        raise ValueError("is not a usable name. Use up to 64 letters, digits, dots, dashes and underscores.")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError('must name an environment variable, such as "MODEL_API_KEY". Put the secret in that variable.')
    return text


def http_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in text
    except ValueError:
        usable = False
    if not usable:
        raise ValueError('is not an HTTP address. Write it like "https://api.openai.com" or "http://127.0.0.1:9000".')
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("may hold only a scheme, host, port and path. Keys come from the environment.")
    return text.rstrip("/")


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if "\0" in str(path):
        raise ValueError("holds a NUL character. Remove it.")
    return folder / os.path.expanduser(path)  # noqa: PTH111 - Path's own raises on a name that is no user's.


def _input_file(path: Path, info: ValidationInfo) -> Path:
    # Noted before it is checked, so that creating a missing file triggers a reload.
    (info.context or {}).get("files", []).append(path)
    if not os.path.isfile(path):  # noqa: PTH113 - Path's own raises on a folder that may not be read.
        raise ValueError(f"names {path}, which is not a file. Paths are relative to the config file.")
    return path


def read_text(path: Path, key: str) -> str:
    """The text of the file that `key` names."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingError(key, f"names {path}, which is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SettingError(key, f"names {path}, which cannot be read: {error.strerror}.") from None


Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, AfterValidator(_name)]
Variable = Annotated[str, AfterValidator(_variable)]
HttpUrl = Annotated[str, AfterValidator(http_url)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Positive = Annotated[float, Field(gt=0, le=MAX_MAGNITUDE, strict=True)]
Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
InputFile = Annotated[LocalPath, AfterValidator(_input_file)]
"""A file that must exist, and whose change reloads the config."""
