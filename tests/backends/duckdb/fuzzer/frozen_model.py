"""A plain model of a frozen view, and the views that are held against it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta

FIRST_DAY = date(2100, 1, 1)
_DAILY = "SELECT ts::DATE AS day, k, sum(v) AS n FROM events GROUP BY ALL"
_BEST = "SELECT day, max(n) AS m FROM d GROUP BY day"
# Each has the columns day, k and n. Between them, they have every operator that the open range is pushed through.
SHAPES = {
    "totals": _DAILY,
    "rows": "SELECT ts::DATE AS day, k, v AS n FROM events ORDER BY ts",
    "extremes": "SELECT ts::DATE AS day, k, max(v) - min(v) AS n FROM events WHERE v <> 3 GROUP BY ALL",
    "visitors": "SELECT ts::DATE AS day, 0 AS k, count(DISTINCT k) + count(DISTINCT v) AS n FROM events GROUP BY ALL",
    "median": "SELECT ts::DATE AS day, k % 2 AS k, quantile_disc(v, 0.5) AS n FROM events GROUP BY ALL",
    "having": f"{_DAILY} HAVING count(*) > 1",
    "joined": "SELECT ts::DATE AS day, w AS k, sum(v) AS n FROM events JOIN dim USING (k) GROUP BY ALL",
    "left joined": f"SELECT day, k, n + coalesce(w, 0) AS n FROM ({_DAILY}) LEFT JOIN dim USING (k)",
    "share": f"WITH d AS ({_DAILY}) SELECT day, k, n - m AS n FROM d JOIN ({_BEST}) USING (day)",
    "top": f"FROM ({_DAILY}) QUALIFY row_number() OVER (PARTITION BY day ORDER BY n DESC, k) <= 2",
    "in the day": f"SELECT day, k, sum(n) OVER (PARTITION BY day ORDER BY k) AS n FROM ({_DAILY})",
    "exists": "SELECT ts::DATE AS day, k, count(*) AS n FROM events WHERE k NOT IN (SELECT k FROM dim) GROUP BY ALL",
    "union": f"{_DAILY} UNION ALL SELECT DISTINCT ts::DATE, -1, v FROM events",
    "running": f"SELECT day, k, sum(n) OVER (PARTITION BY k ORDER BY day) AS n FROM ({_DAILY})",
    "rollup": "SELECT ts::DATE AS day, 0 AS k, sum(v) AS n FROM events GROUP BY ROLLUP (1)",
}


@dataclass(frozen=True)
class Definition:
    shape: str
    days: int = 3  # that a row stays open
    is_wide: bool = False  # it has one more column, and a wider type
    is_recomputed: bool = False

    @property
    def query(self) -> str:
        columns = "n::DECIMAL(30, 1) AS n, 7 AS more" if self.is_wide else "n::BIGINT AS n"
        return f"SELECT day, k::INTEGER AS k, {columns} FROM ({SHAPES[self.shape]})"

    @property
    def text(self) -> str:
        options = f"freeze = 'day < current_date - {self.days}'" + ", refresh = 'full'" * self.is_recomputed
        return f"CREATE OR REPLACE MATERIALIZED VIEW v WITH ({options}) AS {self.query};"


@dataclass
class Model:
    """The view is its frozen rows, and the rows of its query that are not in the frozen range."""

    boundary: date = date.min
    frozen: Counter = field(default_factory=Counter)
    open: Counter = field(default_factory=Counter)

    def refresh(self, query_rows, today: date, days: int, kept_up_to: date = date.min) -> None:
        """Bring the open rows up to date, then move the boundary. Days that a purge has overtaken stay as they were."""
        boundary = max(self.boundary, today - timedelta(days))
        kept = {row[0] for row in self.open if row[0] and row[0] <= kept_up_to and row[0] < boundary}
        rows = Counter(row for row in query_rows if not row[0] or (row[0] >= self.boundary and row[0] not in kept))
        rows += Counter(row for row in self.open.elements() if row[0] in kept)
        self.open = Counter(row for row in rows.elements() if not row[0] or row[0] >= boundary)
        self.frozen, self.boundary = self.frozen + (rows - self.open), boundary

    def vanished(self, query_rows, today: date, days: int) -> list[date]:
        """List the days to freeze that the view has, and that are older than all of those that its query has."""
        boundary = today - timedelta(days)
        left = [row[0] for row in query_rows if row[0] and self.boundary <= row[0] < boundary]
        return [row[0] for row in self.open if row[0] and row[0] < min(left, default=boundary)]

    def reshape(self, is_wide: bool) -> None:
        for name in ("frozen", "open"):
            rows = getattr(self, name).elements()
            setattr(self, name, Counter((*row[:3], *(row[3:] or [None]) * is_wide) for row in rows))
