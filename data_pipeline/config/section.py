"""What all sections of the settings share."""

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

from data_pipeline.errors import suggestion


class Section(BaseModel):
    """Frozen settings that refuse unknown keys and suggest the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                raise ValueError(f"unknown setting '{key}'; {suggestion(str(key), known, 'known here')}")
        return given

    def overridden(self, by: Self) -> Self:
        """These settings, with the keys that `by` states in place of their own."""
        stated = by.model_dump(by_alias=True, exclude_unset=True)
        return self.model_validate(merged(self.model_dump(by_alias=True), stated))


class Steps(Section):
    """Each key is a section that is off until it is named."""

    @model_validator(mode="before")
    @classmethod
    def _read_switches(cls, given: Any) -> Any:
        def step(value: Any) -> Any:
            word = str(value).lower()
            return {} if word in ("true", "on") else None if word in ("false", "off") else value

        return {key: step(value) for key, value in given.items()} if isinstance(given, dict) else given


def merged(base: Any, stated: Any) -> Any:
    """`base` with what is `stated` in its place, key by key at every depth."""
    if not (isinstance(base, dict) and isinstance(stated, dict)):
        return stated
    return base | {key: merged(base.get(key), value) for key, value in stated.items()}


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


OneOrMore = BeforeValidator(lambda given: (given,) if isinstance(given, str | dict) else given)
Names = Annotated[tuple[str, ...], OneOrMore]
NullIsEmpty = BeforeValidator(lambda given: {} if given is None else given)
"""For a section in which nothing is on until it is named."""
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
