"""Every value arrives exactly, and the same whether it was copied or replicated."""

import psycopg
import pytest

import ivmc
from tests.sources.postgres.shop import Shop

SETUP = """
    CREATE TYPE mood AS ENUM ('sad', 'so, so');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN price AS numeric(7, 2);
    CREATE DOMAIN prices AS price[]"""
AWKWARD = "a\\b\\N\t\n\r\b\f\v\x01\"',{}é😀 "
BIG = "9" * 38
# By PostgreSQL's type: DuckDB's, and values, each as text for the former and as an expression for the latter.
CASES = {
    "bool": ("BOOLEAN", {"t": "true", "f": "false"}),
    "int2": ("SMALLINT", {"-32768": "-32768"}),
    "int8": ("BIGINT", {"9223372036854775807": "9223372036854775807"}),
    "oid": ("UINTEGER", {"4294967295": "4294967295"}),
    "float4": ("FLOAT", {"0.1": "'0.1'", "1e-45": "'1e-45'", "-0": "'-0.0'", "NaN": "'nan'", "-Infinity": "'-inf'"}),
    "float8": ("DOUBLE", {"0.30000000000000004": "0.1::DOUBLE + 0.2", "5e-324": "'5e-324'", "Infinity": "'inf'"}),
    "numeric(38, 0)": ("DECIMAL(38,0)", {BIG: f"'{BIG}'"}),
    "numeric(5, -2)": ("DECIMAL(7,0)", {"1234500": "1234500"}),
    "numeric(2, 5)": ("DECIMAL(5,5)", {"0.00012": "0.00012"}),
    "numeric(39, 1)": ("VARCHAR", {f"{BIG}.5": f"'{BIG}.5'"}),
    "numeric": ("VARCHAR", {"1.50": "'1.50'", "NaN": "'NaN'"}),
    "price": ("DECIMAL(7,2)", {"-1.5": "-1.5"}),
    "text": ("VARCHAR", {"": "''", "\\N": r"'\N'", "\\.": r"'\.'", "NULL": "'NULL'", AWKWARD: "$awkward"}),
    "char(3)": ("VARCHAR", {"a": "'a  '"}),
    "mood": ("VARCHAR", {"so, so": "'so, so'"}),
    "pair": ("VARCHAR", {'(1,"a b")': """'(1,"a b")'"""}),
    "inet": ("VARCHAR", {"10.0.0.1/8": "'10.0.0.1/8'"}),
    "bytea": ("BLOB", {"\\x": "''", "\\x005c0aff": "unhex('005c0aff')"}),
    "uuid": ("UUID", {"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11": "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"}),
    "json": ("JSON", {'{"a":\n1.10, "a": "\\n"}': """'{"a":\n1.10, "a": "\\n"}'"""}),
    "jsonb": ("JSON", {'{"b":1.10,"a":null}': """'{"a": null, "b": 1.10}'"""}),
    "date": (
        "DATE",
        {"0044-03-15 BC": "make_date(-43, 3, 15)", "12345-01-01": "make_date(12345, 1, 1)", "infinity": "'infinity'"},
    ),
    "time": ("TIME", {"24:00:00": "'24:00:00'", "01:02:03.000004": "'01:02:03.000004'"}),
    "timetz": ("TIME WITH TIME ZONE", {"01:02:03-03:30": "'01:02:03-03:30'"}),
    "timestamp": (
        "TIMESTAMP",
        {"0044-03-15 10:00:00.5 BC": "make_timestamp(-43, 3, 15, 10, 0, 0.5)", "-infinity": "'-infinity'"},
    ),
    "timestamptz": (
        "TIMESTAMP WITH TIME ZONE",
        {
            "1970-01-01 05:30:00.000001+05:30": "make_timestamptz(1)",
            "1500-03-01 00:00+00": "make_timestamptz(epoch_us(TIMESTAMP '1500-03-01'))",
            "0001-01-01 00:00+00 BC": "make_timestamptz(epoch_us(make_timestamp(0, 1, 1, 0, 0, 0)))",
            "infinity": "'infinity'",
        },
    ),
    "interval": (
        "INTERVAL",
        {
            "0": "to_days(0)",
            "-1 year -2 mons +3 days -00:00:00.000001": "to_months(-14) + to_days(3) + to_microseconds(-1)",
            "30 days": "to_days(30)",
            "2562047788:00:54.775807": "to_microseconds(9223372036854775807)",
        },
    ),
    "int[]": ("INTEGER[]", {"{}": "[]", "{1,NULL}": "[1, NULL]"}),
    "text[]": (
        "VARCHAR[]",
        {'{"NULL",NULL,"","{",a}': "['NULL', NULL, '', '{', 'a']", '{"a\\\\\\"\n"}': """['a\\"\n']"""},
    ),
    "bytea[]": ("BLOB[]", {'{"\\\\x00ff"}': "[unhex('00ff')]"}),
    "timestamptz[]": ("TIMESTAMP WITH TIME ZONE[]", {'{"1970-01-01 00:00+00"}': "[make_timestamptz(0)]"}),
    "interval[]": ("INTERVAL[]", {'{"1 mon",NULL}': "[to_months(1), NULL]"}),
    "numeric(4, 1)[]": ("DECIMAL(4,1)[]", {"{1.5}": "[1.5]"}),
    "prices": ("DECIMAL(7,2)[]", {"{1.25}": "[1.25]"}),
    "mood[]": ("VARCHAR[]", {'{"so, so"}': "['so, so']"}),
    "int[][]": ("VARCHAR", {"{{1},{2}}": "'{{1},{2}}'"}),
    "box[]": ("VARCHAR", {"{(1,1),(0,0);(2,2),(1,1)}": "'{(1,1),(0,0);(2,2),(1,1)}'"}),
}
HOSTILE = (
    "DateStyle = 'German'",
    "IntervalStyle = 'sql_standard'",
    "TimeZone = 'Asia/Kathmandu'",
    "extra_float_digits = -3",
)


@pytest.fixture(scope="module", params=[0, 1000], ids=["in a file", "inline"])
def replica(server, tmp_path_factory, request):
    """Each value is in a copied row, whose id is even, and in a replicated one. Both sides have unusual settings."""
    path = tmp_path_factory.mktemp("types") / "types.duckdb"
    with Shop(server.new_database(), path) as shop, pytest.MonkeyPatch.context() as patch:
        patch.setattr("ivmc.sources.postgres.parts._MOST_INLINE", request.param)
        shop.pg(
            f"{SETUP}; CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{i} {name}' for i, name in enumerate(CASES))})"
        )
        for setting in (*HOSTILE, "bytea_output = 'escape'"):
            shop.pg(f"ALTER DATABASE {shop.server.info.dbname} SET {setting}")
        shop.con.execute("SET TimeZone = 'America/St_Johns'; SET Calendar = 'japanese'")

        def insert(parity):
            for column, (_, values) in enumerate(CASES.values()):
                for number, text in enumerate(values):
                    statement = f"INSERT INTO t (id, c{column}) VALUES (%s, %s)"
                    psycopg.ClientCursor(shop.server).execute(statement, [column * 100 + number * 2 + parity, text])

        insert(0)
        ivmc.create(shop.con, shop.source("t"))
        copied = shop.table_id()
        insert(1)
        ivmc.refresh(shop.con)
        assert shop.table_id() == copied
        shop.con.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        shop.con.execute("SET VARIABLE awkward = ?", [AWKWARD])
        yield shop


@pytest.mark.parametrize("name", CASES)
def test_a_type_arrives_exactly(replica, name):
    column, (type_, values) = list(CASES).index(name), CASES[name]
    assert replica.rows(f"SELECT column_type FROM (DESCRIBE SELECT c{column} FROM t)") == [(type_,)]
    for number, expression in enumerate(values.values()):
        [expected] = replica.rows(f"SELECT CAST({expression} AS {type_})::VARCHAR")
        found = replica.rows(f"SELECT c{column}::VARCHAR FROM t WHERE id // 2 = {column * 50 + number}")
        assert found == [expected, expected]
    assert replica.rows(f"SELECT count(c{column}) FROM t") == [(2 * len(values),)]


@pytest.mark.parametrize("key", ["k", "k, id", "id, k"])
def test_a_value_of_any_type_finds_its_row_as_a_key(shop, key):
    cases = {f"t{i}": case for i, case in enumerate(CASES.items()) if case[0] not in ("json", "box[]")}
    shop.pg(SETUP)
    shop.con.execute("SET TimeZone = 'America/St_Johns'; SET default_collation = 'nocase'")
    for table, (type_, (_, values)) in cases.items():
        shop.pg(f"CREATE TABLE {table} (k {type_}, id int DEFAULT 1, n int DEFAULT 0, PRIMARY KEY ({key}))")
        for text in [*values, *(["null"] if type_ == "text" else [])]:
            psycopg.ClientCursor(shop.server).execute(f"INSERT INTO {table} (k) VALUES (%s)", [text])
    ivmc.create(shop.con, "".join(map(shop.source, cases)))
    for table in cases:
        shop.pg(f"UPDATE {table} SET n = 1 WHERE k::text <> 'null'")
    ivmc.refresh(shop.con)
    for table, (type_, (_, values)) in cases.items():
        expected = [(len(values) + (type_ == "text"), len(values))]
        assert shop.rows(f"SELECT count(*), sum(n) FROM {table}") == expected, type_


@pytest.mark.parametrize(
    ("type_", "value"),
    [("numeric(5, 2)", "NaN"), ("int[]", "{{1},{2}}"), ("int[]", "[0:0]={1}"), ("timestamp", "294276-01-01")],
)
def test_a_value_that_cannot_be_held_is_refused_by_name_until_it_is_corrected(shop, type_, value):
    shop.pg(f"CREATE TABLE t (id int PRIMARY KEY, odd {type_}); INSERT INTO t VALUES (1, '{value}')")
    with pytest.raises(ivmc.Error, match="column odd has the value"):
        shop.create("t")
    assert not shop.leftovers()
    shop.pg("DELETE FROM t")
    shop.create("t", n="SELECT count(*) AS n FROM t")
    shop.pg(f"INSERT INTO t VALUES (1, '{value}'), (2, NULL)")
    with pytest.raises(ivmc.Error, match="cannot replicate t: column odd has the value"):
        shop.refresh()
    shop.pg("UPDATE t SET odd = NULL")
    assert shop.refresh() == {"n": "incremental"}


def test_a_row_of_one_empty_or_null_or_huge_value(shop):
    shop.pg("CREATE TABLE t (x text); ALTER TABLE t REPLICA IDENTITY FULL")
    rows = "INSERT INTO t VALUES (''), (NULL), (chr(65279) || 'a'), (repeat('ab', 20000000))"
    shop.pg(rows)
    shop.create("t", n="SELECT length(x) AS n FROM t")
    shop.pg(rows)
    assert shop.refresh() == {"n": "incremental"}


def test_a_database_in_another_encoding(server, tmp_path):
    with Shop(server.new_database("ENCODING 'LATIN1' TEMPLATE template0"), tmp_path / "a.duckdb") as shop:
        shop.pg("""CREATE TABLE t ("é" text PRIMARY KEY); INSERT INTO t VALUES ('ü')""")
        shop.create("t")
        shop.pg("INSERT INTO t VALUES ('ß')")
        shop.refresh()
        assert sorted(shop.rows('SELECT "é" FROM t')) == [("ß",), ("ü",)]
