import pytest

import ivmc
from tests.sinks.declared.targets import Postgres, assert_delivered

TOTALS = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, sum(v) AS total FROM t GROUP BY k;"
# A value in DuckDB, and its type and its text in PostgreSQL.
VALUES = {
    "170141183460469231731687303715884105727::HUGEINT": ("numeric(39,0)", "170141183460469231731687303715884105727"),
    "18446744073709551615::UBIGINT": ("numeric(20,0)", "18446744073709551615"),
    "1.50::DECIMAL(9, 2)": ("numeric(9,2)", "1.50"),
    "0.1::DOUBLE + 0.2": ("double precision", "0.30000000000000004"),
    "'-nan'::DOUBLE": ("double precision", "NaN"),
    "'-inf'::FLOAT": ("real", "-Infinity"),
    "''": ("text", ""),
    "'\\.' || chr(10) || '\\.' || chr(13) || '\"é\\N'": ("text", '\\.\n\\.\r"é\\N'),
    "'\\x00\\xFF'::BLOB": ("bytea", "\\x00ff"),
    "DATE '0044-03-15 (BC)'": ("date", "0044-03-15 BC"),
    "'infinity'::TIMESTAMP": ("timestamp without time zone", "infinity"),
    "TIMESTAMPTZ '2026-01-01 00:00:00.000001+01'": ("timestamp with time zone", "2025-12-31 23:00:00.000001+00"),
    "TIMESTAMP_NS '2026-01-01 00:00:00.000000001'": ("text", "2026-01-01 00:00:00.000000001"),
    "INTERVAL '-1 month' + INTERVAL '2 days' - INTERVAL 1 MICROSECOND": (
        "interval",
        "-1 mons +2 days -00:00:00.000001",
    ),
    "TIMETZ '12:00:00+05:30'": ("time with time zone", "12:00:00+05:30"),
    "['a\"', NULL, 'NULL', '\\']": ("text[]", '{"a\\"",NULL,"NULL","\\\\"}'),
    "[]::INT[]": ("integer[]", "{}"),
    "{'a': [1], 'b': 'nan'::DOUBLE}": ("json", '{"a":[1],"b":"NaN"}'),
    "'0101'::BIT": ("bit varying", "0101"),
    "'b'::ENUM('a', 'b')": ("text", "b"),
    "NULL::UUID": ("uuid", None),
}


def create(db, target, view=TOTALS):
    ivmc.create(db.con, f"{view} CREATE OR REPLACE SINK s FROM v WITH ({target.options})")


@pytest.fixture(params=[0, 1000], ids=["by a file", "from memory"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("ivmc.backends.duckdb.transaction._FEW_CHANGES", request.param)


@pytest.mark.usefixtures("either_way")
def test_values_arrive_exactly_and_are_found_again(db, server):
    target, items = Postgres(server), ", ".join(f"{value} AS c{i}" for i, value in enumerate(VALUES))
    db.run(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE kinds AS SELECT {items} FROM range(3)")
    create(db, target, "CREATE MATERIALIZED VIEW v AS FROM kinds;")
    before = target.version()
    db.run("DELETE FROM kinds WHERE rowid = 0")
    ivmc.refresh(db.con)
    assert len(target.version()) == 2 and set(target.version()) < set(before) and all(ivmc.verify(db.con))
    target.dsn += " options=-cTimeZone=UTC"
    columns = "pg_attribute WHERE attrelid = 'report'::regclass AND attnum > 0 ORDER BY attnum"
    types = [type_ for (type_,) in target.run(f"SELECT format_type(atttypid, atttypmod) FROM {columns}")]
    [texts] = target.rows([f"c{i}::text" for i in range(len(VALUES))])
    assert dict(zip(VALUES, zip(types, texts, strict=True), strict=True)) == VALUES


def test_readers_keep_their_indexes_grants_views_and_columns(db, server):
    create(db, target := Postgres(server, "k"))
    target.run("""CREATE INDEX mine ON report (total); GRANT SELECT ON report TO PUBLIC;
        CREATE VIEW shown AS SELECT k FROM report; ALTER TABLE report ADD seen text; UPDATE report SET seen = 'yes'""")
    db.run("UPDATE t SET v = v + 1")
    ivmc.refresh(db.con)
    assert target.rows(["total", "seen"]) == {(32, "yes"): 1, (31, "yes"): 1}
    ivmc.refresh(db.con, mode="full")
    create(db, target, TOTALS.replace("sum(v)", "count(*) AS n, avg(v)"))
    assert_delivered(db.con, target)
    kept = "to_regclass('mine') IS NOT NULL, has_table_privilege('public', 'report', 'SELECT'), count(*) FROM shown"
    assert target.run(f"SELECT {kept}") == [(True, True, 2)]


def test_a_column_that_a_reader_has_added_is_never_overwritten(db, server):
    target, view = Postgres(server, "id"), "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT id{} FROM t"
    db.run("CREATE OR REPLACE TABLE t AS SELECT 1 AS id")
    ivmc.create(db.con, f"{view.format('')}; CREATE SINK s FROM v WITH ({target.options})")
    target.run("ALTER TABLE report ADD note text DEFAULT 'theirs'")
    with pytest.raises(ivmc.Error, match="someone has added a column note"):
        ivmc.create(db.con, view.format(", 'ours' AS note"))
    target.run("ALTER TABLE report RENAME note TO remark")
    ivmc.refresh(db.con)
    assert target.run("SELECT remark, note FROM report") == [("theirs", "ours")]


def test_a_key_can_be_added_and_taken_away(db, server):
    target = Postgres(server)
    plain = target.options
    for target.options in (plain, f"{plain}, key = 'k'", plain):
        create(db, target)
        assert len(target.run("SELECT 1 FROM pg_constraint WHERE contype = 'p' AND conrelid = 'report'::regclass")) == (
            target.options != plain
        )
    db.run("INSERT INTO t VALUES (NULL, 1, '')")
    ivmc.refresh(db.con)
    assert_delivered(db.con, target)


@pytest.mark.parametrize(("row", "message"), [("(1, 5, '')", "duplicate key"), ("(NULL, 5, '')", "null value")])
@pytest.mark.usefixtures("either_way")
def test_a_key_that_does_not_hold_fails_the_sink_until_it_does(db, server, row, message):
    create(db, target := Postgres(server, "k"), "CREATE MATERIALIZED VIEW v AS SELECT k, v FROM t WHERE v <> 20;")
    db.run(f"INSERT INTO t VALUES {row}")
    with pytest.raises(ivmc.Error, match=message):
        ivmc.refresh(db.con)
    db.run("DELETE FROM t WHERE v = 5")
    ivmc.refresh(db.con)
    assert_delivered(db.con, target)


@pytest.mark.parametrize("key", ["", "k"])
@pytest.mark.usefixtures("either_way")
def test_rows_that_someone_has_deleted_are_noticed(db, server, key):
    create(db, target := Postgres(server, key))
    target.run("DELETE FROM report")
    [found] = ivmc.verify(db.con, "s")
    assert (found.state, found.rows_missing) == ("wrong", 2)
    db.run("UPDATE t SET v = 0 WHERE k = 2")
    ivmc.refresh(db.con)
    assert_delivered(db.con, target)


@pytest.mark.parametrize("key", ["", ', key = \'"a ""%s"", b"\''])
def test_names_stay_data(db, server, key):
    target, table = Postgres(server), '"My %s"."a""; DROP TABLE x"'
    target.options = target.options.replace("report", table) + key
    create(db, target, 'CREATE MATERIALIZED VIEW v AS SELECT k AS "a ""%s"", b", sum(v) AS w FROM t GROUP BY k;')
    db.run("UPDATE t SET v = 1")
    ivmc.refresh(db.con)
    assert sorted(target.run(f"SELECT * FROM {table}")) == [(1, 2), (2, 1)] and all(ivmc.verify(db.con))


def test_a_server_that_is_down_is_made_up_for(db, server):
    create(db, target := Postgres(server))
    db.run("UPDATE t SET v = 1")
    server.stop("fast")
    try:
        with pytest.raises(ivmc.Error, match=r"sink s \(report\).*refused"):
            ivmc.refresh(db.con)
        assert ivmc.verify(db.con, "s")[0].state == "failed"
    finally:
        server.start()
    ivmc.refresh(db.con)
    assert_delivered(db.con, target)


def test_a_rewrite_by_key_leaves_the_rows_that_refer_to_it(db, server):
    create(db, target := Postgres(server, "k"))
    target.run("CREATE TABLE notes (k int REFERENCES report ON DELETE CASCADE); INSERT INTO notes VALUES (1)")
    db.run("UPDATE t SET k = 3 WHERE k = 2")
    ivmc.refresh(db.con, mode="full")
    create(db, target, edited := TOTALS.replace("sum(v) AS total", "count(*) AS n, avg(v) AS total"))
    assert_delivered(db.con, target)
    target.options = target.options.replace("key = 'k'", "key = 'k, n'")
    with pytest.raises(ivmc.SinkError, match="notes refers to them"):
        create(db, target, edited)
    assert target.run("TABLE notes") == [(1,)]


def test_a_table_that_was_renamed_away_is_made_again_and_can_be_published(db, server):
    create(db, target := Postgres(server))
    target.run("ALTER TABLE report RENAME TO earlier; CREATE PUBLICATION everything FOR ALL TABLES")
    for total in (1, 2):
        db.run(f"UPDATE t SET v = {total}")
        ivmc.refresh(db.con)
        assert_delivered(db.con, target)


def test_a_table_is_named_after_its_sink(db, server):
    target = Postgres(server)
    sinks = (f"CREATE SINK {name} FROM v WITH (postgres = '{target.dsn}');" for name in ('"a.b-c"', "Reports.Daily"))
    ivmc.create(db.con, TOTALS + "".join(sinks))
    assert len(target.run('TABLE "a.b-c" UNION ALL TABLE reports.daily')) == 4


def test_a_view_may_not_read_a_replica_of_its_sink(db, server):
    create(db, target := Postgres(server, "k"))
    replica = f"CREATE SOURCE back WITH (postgres = '{target.dsn}', table = 'public.report');"
    with pytest.raises(ivmc.Error, match="would read what is written to report"):
        ivmc.create(db.con, f"{replica} CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, total FROM back")
