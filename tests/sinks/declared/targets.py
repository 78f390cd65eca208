"""Each kind of target, read back by its own library."""

import os
import shutil
from collections import Counter
from pathlib import Path

import psycopg
from deltalake import DeltaTable

from tests.support.connections import connect


class Postgres:
    def __init__(self, server, key=""):
        self.dsn = server.new_database()
        self.options = f"postgres = '{self.dsn}', table = 'report'" + (key and f", key = '{key}'")

    def run(self, sql):
        with psycopg.connect(self.dsn, autocommit=True) as con:
            cursor = con.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def rows(self, columns):
        return Counter(self.run(f"SELECT {', '.join(columns)} FROM report"))

    def version(self):
        return sorted(self.run("SELECT xmin::text, ctid::text FROM report"))

    def remove(self):
        self.run("DROP TABLE report")

    def occupy(self):
        self.run("CREATE TABLE report AS SELECT 1 AS theirs")

    def break_down(self):
        self.run("ALTER TABLE report ADD CONSTRAINT refusing CHECK (false) NOT VALID")

    def recover(self):
        self.run("ALTER TABLE report DROP CONSTRAINT refusing")

    def back_up(self):
        self.run("CREATE TABLE backup (LIKE report INCLUDING ALL); INSERT INTO backup SELECT * FROM report")

    def restore(self):
        self.run("DROP TABLE report; ALTER TABLE backup RENAME TO report")


class Folder:
    def __init__(self, format, more="", location="out"):
        self.location = location if "://" in location else os.path.abspath(location)
        self.options = f"{format} = '{location}'" + (more and f", {more}")

    def version(self):
        files = (path for path in Path(self.location).rglob("*") if path.is_file())
        return {str(path.relative_to(self.location)): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    def remove(self):
        shutil.rmtree(self.location)

    def occupy(self):
        os.mkdir(self.location)
        Path(self.location, "theirs.txt").write_text("theirs")

    def break_down(self):
        os.rename(self.location, f"{self.location}.away")
        Path(self.location).touch()

    def recover(self):
        os.remove(self.location)
        os.rename(f"{self.location}.away", self.location)

    def back_up(self):
        shutil.copytree(self.location, f"{self.location}.backup")

    def restore(self):
        self.remove()
        os.rename(f"{self.location}.backup", self.location)


class Delta(Folder):
    def __init__(self, more="", location="out"):
        super().__init__("delta", more, location)

    @property
    def table(self):
        return DeltaTable(self.location)

    def rows(self, columns):
        found = self.table.to_pyarrow_dataset().to_table().to_pylist()
        return Counter(tuple(row[name] for name in columns) for row in found)


class Parquet(Folder):
    def __init__(self, more="", location="out"):
        super().__init__("parquet", more, location)

    def rows(self, columns):
        if not any(Path(self.location).rglob("*.parquet")):
            return Counter()
        with connect() as con:
            files = f"read_parquet('{self.location}/**/*.parquet', hive_partitioning = true)"
            return Counter(con.execute(f"SELECT {', '.join(columns)} FROM {files}").fetchall())


KINDS = {
    "postgres with a key": lambda server: Postgres(server(), "id"),
    "postgres": lambda server: Postgres(server()),
    "delta": lambda _: Delta(),
    "delta in partitions": lambda _: Delta("partition_by = 'day', order_by = 'id desc'"),
    "parquet": lambda _: Parquet(),
    "parquet in partitions": lambda _: Parquet("partition_by = 'day'"),
}


def assert_delivered(con, target, view="v"):
    rows = con.execute(f"FROM {view}").fetchall()
    assert target.rows([column[0] for column in con.description]) == Counter(rows)
