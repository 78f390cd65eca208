"""Wide models whose rows each depend on a few input rows are recomputed by key."""

import pytest

import ivmc
from tests.support.tuning import prepare_at_once

SETUP = """
CREATE TABLE buyers AS SELECT i AS id, 'B' || i || '@post' AS mail, 'zone ' || i % 7 AS zone FROM range(2000) t(i);
CREATE TABLE carts AS SELECT i AS id, nullif(hash(i) % 2000, 9)::BIGINT AS buyer, i AS placed FROM range(6000) t(i);
CREATE TABLE goods AS SELECT i AS id, i // 2 AS cart, (i % 11)::INT AS sku, 1 + i % 3 AS units FROM range(11000) t(i);
CREATE TABLE duties AS SELECT i * 3 AS good, (i % 5)::INT AS cents FROM range(3000) t(i);
CREATE TABLE labels AS SELECT i // 2 AS cart, 'l' || i % 3 AS label, 'c' || i % 2 AS colour FROM range(5000) t(i);
"""
CARTS = """
WITH tagged AS (SELECT *, 'web' AS shop FROM carts),
taxed AS (SELECT good, sum(cents) AS cents FROM duties GROUP BY good),
summed AS (
    SELECT cart, 'web' AS shop, sum(units) AS units, count(DISTINCT sku) AS skus, sum(cents) AS cents
    FROM goods LEFT JOIN taxed ON good = id GROUP BY ALL),
marked AS (
    SELECT cart, string_agg(DISTINCT label ORDER BY label) AS labels, list(DISTINCT colour ORDER BY colour) AS colours
    FROM labels GROUP BY cart)
SELECT c.*, zone, units, skus, cents, labels, colours
FROM tagged c LEFT JOIN summed s ON s.cart = c.id AND s.shop = c.shop LEFT JOIN marked m ON m.cart = c.id
    LEFT JOIN buyers b ON b.id = c.buyer"""
VIEWS = {
    "by_cart": CARTS,
    "numbered": f"SELECT *, row_number() OVER (PARTITION BY buyer ORDER BY placed, id) AS nth FROM ({CARTS})",
    "by_mail": """SELECT lower(mail) AS mail, count(*) AS carts, max(units) AS most, median(units) AS usual
        FROM buyers b JOIN carts c ON c.buyer = b.id
            JOIN (SELECT cart, sum(units) AS units FROM goods GROUP BY cart) g ON g.cart = c.id
        GROUP BY ALL""",
}
STEPS = [
    "INSERT INTO carts VALUES (7000, 5, 1), (7001, NULL, 2);"
    "INSERT INTO goods VALUES (20000, 7000, 1, 4), (20001, NULL, 1, 1)",
    "UPDATE duties SET cents = 9 WHERE good < 30; UPDATE buyers SET zone = 'far', mail = 'b1@POST' WHERE id < 4",
    "UPDATE goods SET cart = cart + 1 WHERE id < 9; UPDATE carts SET buyer = 8 WHERE id IN (2, 3); "
    "INSERT INTO duties VALUES (3, 1), (4, 1)",
    "DELETE FROM carts WHERE id % 500 = 0; DELETE FROM goods WHERE cart = 11; DELETE FROM buyers WHERE id = 8",
    "INSERT INTO buyers FROM buyers WHERE id = 5; INSERT INTO labels VALUES (12, NULL, NULL), (7000, 'new', 'c')",
]


def is_a_region(db, view):
    return any(operator["title"].startswith("Region") for operator in ivmc.explain(db.con, view).operators)


def test_regions_equal_their_queries(db, monkeypatch):
    prepare_at_once(monkeypatch)
    db.run(SETUP)
    db.create(**VIEWS, child="SELECT zone, sum(nth) AS total FROM numbered GROUP BY zone")
    assert all(is_a_region(db, view) for view in VIEWS)
    assert list(ivmc.explain(db.con, "numbered").sizes) == ["numbered$rows"]
    for step in STEPS:
        db.run(step)
        assert "full" not in db.refresh(mode="incremental").values()
    assert len(db.results["numbered"].profile) < 25


@pytest.mark.parametrize("buyer", ["7", "NULL"])
def test_a_key_with_many_rows_is_not_recomputed(db, buyer):
    db.run(f"{SETUP} UPDATE carts SET buyer = {buyer} WHERE id % 2 = 0")
    db.create(numbered=VIEWS["numbered"])
    keys = [one["notes"] for one in ivmc.explain(db.con, "numbered").operators if one["title"].startswith("Region")]
    assert keys and not any("buyer" in note for notes in keys for note in notes)


@pytest.mark.parametrize("shop", ["''", "'s' || id % 2"])
def test_lists_are_never_joined_on_a_part_of_their_key(db, shop):
    """A script has no regions, so each list has a state of its own."""
    db.run("CREATE TABLE parcels AS SELECT i AS id, 'a' || i % 3 AS a, 'b' || i AS b, 'c' AS c FROM range(120000) t(i)")
    db.run("SET max_execution_time = 20000")
    lists = ", ".join(f"string_agg(DISTINCT {name}) AS {name}" for name in "abc")
    tagged = f"SELECT *, coalesce({shop}, '') AS shop FROM parcels"
    program = db.script(v=f"SELECT id, shop, count(*) AS n, {lists} FROM ({tagged}) GROUP BY ALL")
    db.run(f"INSERT INTO parcels SELECT id + 120000, a, b, c FROM parcels WHERE id < 60000; {program.refresh}")
    assert db.run("SELECT count(*), count(DISTINCT b) FROM v") == [(180000, 120000)]


@pytest.mark.parametrize("function", ["avg", "median", "stddev"])
def test_statements_grow_in_line_with_the_aggregates(db, function):
    db.run(f"CREATE TABLE w AS SELECT k, {', '.join(f'v + {i} AS c{i}' for i in range(36))} FROM t")
    few, many = (", ".join(f"{function}(c{i}) AS m{i}" for i in range(count)) for count in (9, 36))
    sizes = [len(ivmc.compile(f"SELECT k, {some} FROM w GROUP BY k", db.con, name="v").refresh) for some in (few, many)]
    assert sizes[1] < 6 * sizes[0]
    db.create(v=f"SELECT k, {few} FROM w GROUP BY k")
    db.run("INSERT INTO w (k, c0, c8) VALUES (1, 5, 6), (NULL, 7, 8); DELETE FROM w WHERE k = 2")
    assert db.refresh(mode="incremental") == {"v": "incremental"}
