"""The color, marker and table position of each built-in method.

Colors are from the palettes of Okabe and Ito and of Paul Tol, for color-blind readers.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any


@dataclass(frozen=True)
class Appearance:
    """How a method is shown.

    Attributes:
        table_order: Lower comes first. None takes that of the method whose name is a prefix of this one's, or else 0.
        line_options: Further arguments of matplotlib's `plot`.
    """

    color: str
    marker: str
    table_order: int | None = None
    line_options: dict[str, Any] = field(default_factory=dict)


APPEARANCES = {
    "oracle": Appearance("#000000", "*", -8),
    "clwf-plus": Appearance("#882255", "d", -7),
    # The curves of these two nearly coincide, so one is drawn inside the other.
    "clwf": Appearance("#0072B2", "o", -6, {"zorder": 3}),
    "clwf-base": Appearance("#56B4E9", "s", -5, {"markersize": 6.5, "linewidth": 2.6}),
    "clwf-no-ot": Appearance("#88CCEE", "x"),
    "csdi": Appearance("#D55E00", "^", -4),
    "csdi-ddim": Appearance("#EE8866", "+"),
    "dspd-gp": Appearance("#009E73", "D", -3),
    "csbi": Appearance("#CC79A7", "v", -2),
    "gpvae": Appearance("#E69F00", "P", -1),
    "encoder": Appearance("#332288", "X", 1),
    "trees": Appearance("#004488", "*", 2),
    "kriging": Appearance("#999933", "<", 3),
    "linear": Appearance("#666666", ">", 4),
    "locf": Appearance("#999999", "p", 5),
    "mean": Appearance("#BBBBBB", "h", 6),
}
SPARE_COLORS = ["#44AA99", "#AA4499", "#117733", "#CC6677", "#DDCC77", "#661100", "#6699CC"]
SPARE_MARKERS = ["o", "s", "^", "v", "D", "P"]  # Their number is coprime with that of the colors.


@cache
def get_table_order(method: str) -> int:
    """Return the sort key of `method` among a table's rows."""
    orders = {name: item.table_order for name, item in APPEARANCES.items() if item.table_order is not None}
    return orders.get(method) or next((order for name, order in orders.items() if method.startswith(name)), 0)
