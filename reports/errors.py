"""The error that reports raise."""

from clwfbench.datasets.core.errors import UserError


class ReportError(UserError):
    """The rows cannot be shown as requested. The message names the option and its value."""
