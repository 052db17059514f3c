"""What happens unattended: `[monitoring]` and `[[alerts]]`."""

import os
import re
from typing import Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from evalchef_pipelines.config.criteria import Margins
from evalchef_pipelines.config.secrets import Secret
from evalchef_pipelines.config.section import ConfigTable

AlertKind = Literal[
    "fail", "suspected", "labels", "drift", "judge", "cap", "approval", "run_failed", "silence", "retirement"
]
_USUAL_REVIEW_URL = "http://127.0.0.1:3001"
REVIEW_URL_VARIABLE = "EVALCHEF_REVIEW_URL"
"""How `up` tells its daemon where it serves the review page."""


class Monitoring(ConfigTable):
    """Swaps, backfills, late rows, drift and retention."""

    swap_share: float = Field(0.05, gt=0, le=1)
    """The share of a day's traffic at which a new arm counts as a swap."""
    swap_rows: int = Field(20, ge=1)
    """The rows of a day that it needs as well."""
    margin: float = Field(0.05, gt=0, lt=1)
    """The margin of the comparison that a swap opens."""
    evidence: Literal["audited", "calibrated", "labels", "judge"] = "audited"
    """How far that comparison takes the judge on trust."""
    max_risk: float = Field(0.05, gt=0, lt=1)
    """The chance of a loss beyond the margin that it accepts."""
    max_labels: int = Field(400, ge=0)
    """The answers that it may ask people to label."""
    protect_criteria: Margins = Field(default_factory=dict)
    """The criteria or checks that it protects, each with its margin. Each is also watched for drift."""
    window_days: int = Field(7, ge=1)
    """The window of that comparison."""
    replay_cases: int = Field(0, ge=0)
    """Pair a swap by sending this many logged inputs through a version under `[arms]`. 0 never calls your app."""
    backfill_days: int = Field(28, ge=0)
    """After the judge changes, how many of the latest judged days are judged again."""
    auto_approve_usd: float = Field(5, ge=0)
    """A backfill expected to cost more waits for `evalchef backfill approve`."""
    reread_minutes: float = Field(60, gt=0)
    """How often days inside the lookback are read again for late rows."""
    halt_grace_seconds: float = Field(300, ge=0)
    """At the cap, how long a paid step may take to finish its calls before its run is cancelled."""
    floor: float | None = Field(None, gt=0, lt=1)
    """The lowest pass rate that you accept. Default: each arm's is learned from its first days."""
    silent_days: int = Field(2, ge=1)
    """Days with no run, no traffic or no verdict before an alert."""
    keep_text_days: int | None = Field(None, ge=1)
    """After this many days, traffic's text is erased and its figures stay. Default: keep it."""
    prometheus_file: str | None = None
    """A file to write spend and quality to after each run, for node_exporter's textfile collector."""
    review_url: str | None = None
    """The review page's address as your people reach it, for alerts and memos. Default: the one that `up` serves."""

    def label_link(self) -> str:
        """It never holds the page's token."""
        return f"{(self.review_url or os.environ.get(REVIEW_URL_VARIABLE) or _USUAL_REVIEW_URL).rstrip('/')}/label"

    @field_validator("review_url")
    @classmethod
    def _holds_no_secret(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"https?://[^\s/?#@]+/?", address):
            raise ValueError(
                'must be only a scheme, host and port, such as "https://review.example.com". '
                "It is sent in alerts, so leave out any token or password."
            )
        return address


class AlertChannel(ConfigTable):
    """Where alerts go."""

    type: Literal["slack", "webhook", "email"]
    """`slack` posts `{"text": ...}`; `webhook` posts each alert's fields as JSON."""
    url: Secret
    """The webhook's address. For email: `smtp://user:password@host:587`, or `smtps://`."""
    to: tuple[str, ...] = ()
    """For email: the recipients."""
    sender: str | None = None
    """For email. Default: the first recipient."""
    on: tuple[AlertKind, ...] = get_args(AlertKind)
    """The kinds to send."""
    include_text: bool = False
    """Also send reasons and error messages, which may quote your users' text."""

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        schemes = ("smtp://", "smtps://") if self.type == "email" else ("https://", "http://")
        if not self.url.get_secret_value().startswith((*schemes, "${")):
            raise ValueError(f"the url of a {self.type} alert must start with {' or '.join(schemes)}.")
        if self.type == "email" and not self.to:
            raise ValueError('an email alert needs a line such as to = ["team@example.com"].')
        return self
