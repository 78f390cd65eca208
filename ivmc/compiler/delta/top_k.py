"""Top-k: Δ = top(B + ΔR) − B, where the stored buffer B is always a prefix of its sorted partition.

Only the changes that sort no later than B's last row are merged into it. A buffer with fewer than `limit` rows is its
whole partition, and takes every change. The input is reread only where deletes drain a buffer below `limit`. Under
row_number, ties have been broken, so B and a reread input agree. Under a rank, B holds all the rows that tie with its
last.
"""

from __future__ import annotations

from dataclasses import replace

from ivmc.compiler.delta.probe import Probe
from ivmc.compiler.delta.rule import Description, GroupwiseRule, Show
from ivmc.compiler.delta.zset import HANDLE, STORED_ROW, WEIGHT, ZSet, union
from ivmc.compiler.ir import types
from ivmc.compiler.ir.effects import may_raise
from ivmc.compiler.ir.frames import EVERY_ROW, SO_FAR
from ivmc.compiler.ir.nodes import TopK
from ivmc.compiler.ir.properties import Equality
from ivmc.compiler.ir.scalars import (
    FALSE,
    TRUE,
    ZERO,
    Column,
    Op,
    Scalar,
    all_of,
    any_of,
    call,
    coalesce,
    columns_of,
    keep,
    not_,
    null_as,
    number,
    only_if,
    op,
    over,
    sort_key,
)


class TopKRule(GroupwiseRule[TopK]):
    noun = "leaders"

    def evaluate(self, rows: ZSet) -> ZSet:
        node, capacity = self.node, number(self.node.capacity)
        rows = rows.expand(call("least", WEIGHT, capacity) if node.numbering == "row_number" else WEIGHT)
        position = {node.position: over(call(node.numbering), node.keys, node.order)}
        if node.keys:
            return rows.window(position, op(node.position, "<=", capacity))
        if node.numbering == "row_number":
            return rows.top(node.order, node.capacity).window(position)
        # Rank only the rows that tie with a leading row or value, which avoids sorting them all.
        values = rows.select(columns_of(*node.order))
        leading = (values.distinct() if node.numbering == "dense_rank" else values).top(node.order, node.capacity)
        ties = Probe(leading, tuple(Equality(column, column, True) for column in values.columns))
        return ties.exactly(rows).window(position, op(node.position, "<=", capacity))

    def _size(self, condition: Scalar = TRUE) -> Scalar:
        """Return the aggregate for a buffer's size. Once that reaches `limit`, no row outside is within the limit."""
        is_dense = self.node.numbering == "dense_rank"
        return only_if(call("max", self.node.position) if is_dense else call("count_star"), condition)

    def delta(self) -> ZSet:
        step, node = self.step, self.node
        changes = self._within_reach()
        touched = Probe.sharing(changes, node, node.keys, node.input)
        stored = self._buffers(touched, changes)
        buffer = stored.select(node.columns)
        kept = step.materialize(self._merge(buffer, changes), "kept", "Top-k: merge the changes into them")
        drained = step.if_retracts(node.input, self._drained(buffer, kept))
        drained = step.materialize(drained, "drained", "Top-k: the buffers that deletes have drained")
        if probe := Probe.sharing(drained, node.input, node.keys):
            kept, refill = probe.except_for(kept), self._refill(buffer, probe)
        else:
            kept, refill = kept.anti_join(drained, ()), self.evaluate(step.contents(node.input).if_any(drained))
        difference, among = union(kept, refill, buffer.negate()), stored.extend({HANDLE: STORED_ROW})
        return self.store(difference, "Top-k", "refill those from the input, less what was stored", among)

    def _buffers(self, touched: Probe | None, changes: ZSet) -> ZSet:
        step, node, purpose = self.step, self.node, "Top-k: the buffers that the changes touch"
        if taken := step.take(node, touched, "buffers", purpose):
            return taken.extend({STORED_ROW: ZERO})
        stored = step.look_up(node, step.state(node, with_handles=True), touched)
        stored = touched.exactly(stored) if touched else stored.if_any(changes)
        return step.materialize(stored.project({**keep(node.columns), STORED_ROW: HANDLE}), "buffers", purpose)

    def _refill(self, buffer: ZSet, drained: Probe) -> ZSet:
        """Refill drained buffers. The latest rows are a prefix of a descending order, so they are tried first."""
        step, node = self.step, self.node
        first = node.order[0] if node.order else None
        is_latest_first = isinstance(first, Op) and first.detail == "DESC NULLS LAST"
        value = first.args[0] if first and is_latest_first else None
        if not isinstance(value, Column) or not step.arrives_in_order(node.input, value, node.keys):
            return self.evaluate(step.matching(node.input, drained))
        buffer = drained.exactly(buffer)
        found = self.evaluate(drained.exactly(step.latest_rows(node.input, value, buffer)))
        found = step.materialize(found, "found", "Top-k: seek their new leaders among the latest rows")
        rest = step.materialize(self._drained(buffer, found), "drained", "Top-k: the buffers that are still drained")
        probe = replace(drained, keys=rest)
        return union(probe.except_for(found), self.evaluate(step.matching(node.input, probe)))

    def _within_reach(self) -> ZSet:
        """Return the net changes, less those that sort after a full buffer. Most do, and then nothing else runs."""
        node, step = self.node, self.step
        if node.keys or not node.order or not isinstance(first := node.order[0], Op):
            return step.net_delta(node.input)
        value = first.args[0]
        if may_raise(value) or any(types.is_nested(column.type) or column.collated for column in columns_of(value)):
            return step.net_delta(node.input)
        last, size = Column("_last", ""), Column("_size", types.BIGINT)
        edge = step.state(node).group((), {last: call("arg_max_null", value, node.position), size: self._size()})
        after = op(value, ">" if first.detail.startswith("ASC") else "<", last)
        beyond = coalesce(all_of([op(size, ">=", number(node.limit)), after]), FALSE)
        rows = step.delta(node.input).join(edge).where(not_(beyond)).select(node.input.columns)
        return step.consolidated(rows, "delta", "Top-k: the changes that may reach the buffer")

    def _merge(self, buffer: ZSet, changes: ZSet) -> ZSet:
        node = self.node
        stored = Column("_stored", types.BOOLEAN)
        passed, total, size = (Column(name, types.BIGINT) for name in ("_passed", "_total", "_size"))
        changes = changes.extend({node.position: null_as(node.position), stored: FALSE})
        rows = union(buffer.extend({stored: TRUE}), changes)
        order = (*node.order, sort_key(stored))  # a change comes before the stored rows that it ties with
        count = only_if(call("count_star"), stored)
        rows = rows.window(
            {
                passed: over(count, node.keys, order, SO_FAR),
                total: over(count, node.keys, order, EVERY_ROW),
                size: over(self._size(stored), node.keys, order, EVERY_ROW),
            }
        )
        is_whole_partition = op(coalesce(size, ZERO), "<", number(node.limit))
        rows = rows.where(any_of([is_whole_partition, stored, op(passed, "<", total)]))
        return self.evaluate(rows.select(node.input.columns).consolidate().positive())

    def _drained(self, buffer: ZSet, kept: ZSet) -> ZSet:
        """Find the partitions whose buffer had reached `limit`, and has fallen below it."""
        node = self.node
        is_full = op(self._size(), ">=", number(node.limit))
        before, after = (rows.group(node.keys, keep(node.keys), is_full) for rows in (buffer, kept))
        still_full = Probe.sharing(after, node, node.keys)
        drained = still_full.except_for(before) if still_full else before.anti_join(after.select(()), ())
        return drained.select(node.keys)

    def describe(self, show: Show) -> Description:
        node = self.node
        title = f"Top {node.limit}" if node.numbering == "row_number" else f"Top {node.limit} ranks"
        if node.order:
            title += f" by {show(node.order)}"
        if not node.keys:
            repair = "repair: rereads its input when deletes drain the buffer"
            return Description(title, f"merges changes into a buffer of {node.capacity} rows", notes=[repair])
        repair = "repair: rereads a partition when a leading row leaves and none replaces it"
        notes = [f"key: {show(node.keys)}", repair]
        return Description(f"{title} for each key", "merges changes into the leading rows", notes=notes)
