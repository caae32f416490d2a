"""What all sections of the settings share."""

import difflib
import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)


class Blank:
    """The value of a key with nothing after it, which leaves the setting at its default."""


class Section(BaseModel):
    """Frozen settings that refuse unknown keys and suggest the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"did you mean '{nearest[0]}'?" if nearest else f"known here: {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown setting '{key}'; {hint}")
        return {key: value for key, value in given.items() if value is not Blank}

    def overridden(self, by: Self) -> Self:
        """These settings, with the keys that `by` states in place of their own."""
        return self.model_validate(_merged(self.model_dump(), by.model_dump(exclude_unset=True)))


class Steps(Section):
    """Each key is a section that is off until it is named."""

    @model_validator(mode="before")
    @classmethod
    def _read_switches(cls, given: Any) -> Any:
        """Whoever writes a step's name and nothing after it means to have it."""

        def step(value: Any) -> Any:
            word = str(value).lower()
            return {} if value is Blank or word in ("true", "on") else None if word in ("false", "off") else value

        return {key: step(value) for key, value in given.items()} if isinstance(given, dict) else given


def _merged(base: Any, stated: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(stated, dict)):
        return stated
    return base | {key: _merged(base.get(key), value) for key, value in stated.items()}


def refuse_credentials(location: str) -> str:
    """Settings are copied into manifests, reports and run history, so no URL among them may hold a secret."""
    for url in re.findall(r"[\w+]+://.*?(?=::|$)", location):
        # Not by parsing: a secret key may hold a slash. A colon and digits are a port.
        if re.search(r"://[^/:]*:(?!\d+/).*@|\?[\w-]+=|^https?://([^/]*@|.*\?)", url):
            raise ValueError(
                "a URL may not hold credentials or a query; give them in the environment (AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL) or in fsspec's configuration"
            )
    return location


Location = Annotated[str, Field(min_length=1), AfterValidator(refuse_credentials)]


def _parse_count(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\d\d?)?) ?([KMBT]?)", given.strip().replace("_", "").upper())
    if not match:
        raise ValueError(f"expected a count such as 10B, 500M or 1_000_000, not '{given}'")
    return Decimal(match[1]) * 1000 ** ["", "K", "M", "B", "T"].index(match[2])


Count = Annotated[PositiveInt, BeforeValidator(_parse_count)]
CountOrZero = Annotated[NonNegativeInt, BeforeValidator(_parse_count)]
