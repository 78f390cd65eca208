PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
DBT := $(CURDIR)/.venv/dbt/bin
LAKES := $(CURDIR)/.venv/lakes/bin
SAIL := $(CURDIR)/.venv/sail/bin
JVM := $(CURDIR)/.venv/jvm
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
SOURCES := $(shell find ivmc -type f -not -name '*.pyc')

# s3fs decides the version of botocore. Left to itself, pip would try each later boto3 in turn.
add_s3_server = "$(1)/pip" install --quiet --disable-pip-version-check --prefer-binary "moto[s3]" flask flask-cors \
	"boto3==$$("$(1)/python" -c 'import botocore; print(botocore.__version__)')"

.PHONY: demo demo-dbt demo-postgres postgres quick record test test-dialects test-spark test-sail test-jvm

demo: .venv/installed
	PATH="$(BIN):$$PATH" sh examples/quickstart/run.sh

demo-dbt: .venv/dbt/installed
	PATH="$(DBT):$$PATH" sh examples/dbt/run.sh

demo-postgres: .venv/sinks/installed postgres
	PATH="$(CURDIR)/.venv/sinks/bin:$$PATH" sh examples/postgres/run.sh

# Installs PostgreSQL's programs if the machine has none. The tests and the example start servers of their own.
postgres:
	@command -v initdb > /dev/null || ls /usr/lib/postgresql/*/bin/initdb > /dev/null 2>&1 || \
		{ $(AS_ROOT) apt-get update -qq && $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq postgresql; } || \
		{ echo "Install PostgreSQL 13 or later, and put its initdb on the PATH" >&2; exit 1; }

# A sample of the tests of each package that runs in the core environment.
QUICK := $(addprefix tests/, \
	support release/test_emitted.py docs/test_reference.py cli/test_commands.py \
	compiler/rewrite compiler/plan/test_passes.py compiler/delta/test_deltas.py compiler/delta/test_repairs.py \
	project/test_view_files.py project/dialects/test_statements.py sql/test_determinism.py \
	runtime/test_policy.py runtime/test_lifecycle.py sources/files/test_large_files.py sinks/test_formats.py \
	backends/duckdb/test_pipelines.py backends/duckdb/capture/test_defaults.py backends/duckdb/deploy/test_scripts.py)

quick: .venv/installed
	"$(BIN)/pytest" -n 2 -m 'not slow' $(QUICK)

WITH_LAKES := tests/sources/lakes tests/sinks/declared

test: .venv/installed .venv/dbt/installed .venv/lakes/installed .venv/ducklake/installed postgres
	"$(BIN)/pytest" -n 2 --ignore tests/dbt --ignore tests/backends/spark $(addprefix --ignore ,$(WITH_LAKES))
	"$(LAKES)/pytest" -n 2 --import-mode=importlib -o pythonpath= $(WITH_LAKES)
	"$(DBT)/pytest" -n 2 --import-mode=importlib -o pythonpath= tests/dbt

test-spark: test-sail test-jvm

# Now and then, Spark's client cannot parse an answer from Sail. Only that failure is tried again.
test-sail: .venv/sail/installed
	"$(SAIL)/pytest" -n 2 --import-mode=importlib -o pythonpath= -k "not duckdb] and not [duckdb-" \
		--reruns 1 --only-rerun "Exception deserializing response" \
		tests/backends/spark tests/runtime/test_lifecycle.py tests/runtime/test_freeze.py

# Spark itself takes a second for each job, so it runs the tests that are marked for it.
test-jvm: .venv/jvm/installed
	command -v java || test -x "$(JVM)/java/bin/java" || \
		micromamba create --yes --quiet --prefix "$(JVM)/java" --override-channels --channel conda-forge openjdk=17
	PATH="$$PATH:$(JVM)/java/bin" "$(JVM)/bin/pytest" --import-mode=importlib -o pythonpath= -m jvm tests/backends/spark

# Records the scripts in tests/release/emitted again.
record: .venv/installed
	"$(BIN)/python" -m tests.release.record

# Records the answers of PostgreSQL and MySQL again. Run as root, the servers need a folder that `nobody` can read.
SERVERS ?= $(CURDIR)/.venv/servers

test-dialects: .venv/installed
	test -x "$(SERVERS)/bin/mysqld" || \
		micromamba create --yes --quiet --prefix "$(SERVERS)" --override-channels --channel conda-forge \
		postgresql=18.6 mysql-server=9.6.0 mysql-client=9.6.0
	"$(BIN)/python" -m tests.project.dialects.record "$(SERVERS)/bin"
	"$(BIN)/pytest" tests/project/dialects

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@

# dbt has an environment of its own, with ivmc built as a wheel, which is what places the adapter.
.venv/dbt/installed: .venv/installed $(SOURCES)
	$(PYTHON) -m venv .venv/dbt
	"$(DBT)/pip" install --quiet --disable-pip-version-check --prefer-binary ".[dbt]" pytest pytest-xdist
	touch $@

# The example for PostgreSQL also writes a Delta table.
.venv/sinks/installed: pyproject.toml
	$(PYTHON) -m venv .venv/sinks
	.venv/sinks/bin/pip install --quiet --disable-pip-version-check --prefer-binary -e ".[delta,postgres]"
	touch $@

# The lake formats' libraries, with what writes their tables and an S3 server.
.venv/lakes/installed: .venv/installed $(SOURCES)
	$(PYTHON) -m venv .venv/lakes
	"$(LAKES)/pip" install --quiet --disable-pip-version-check --prefer-binary ".[delta,iceberg,postgres,s3]" pytest pytest-xdist \
		hypothesis "pyiceberg[pyarrow,sql-sqlite]" pysail==0.7.2 pyspark-client==4.2.0
	$(call add_s3_server,$(LAKES))
	touch $@

# Sail is a Spark Connect server. Its client cannot share an environment with pyspark.
.venv/sail/installed: .venv/installed $(SOURCES)
	$(PYTHON) -m venv .venv/sail
	"$(SAIL)/pip" install --quiet --disable-pip-version-check --prefer-binary ".[spark,iceberg,s3,bench]" pytest pytest-xdist \
		pytest-rerunfailures hypothesis "pyiceberg[pyarrow,sql-sqlite]" pysail==0.7.2 pyspark-client==4.2.0
	$(call add_s3_server,$(SAIL))
	touch $@

.venv/jvm/installed: .venv/installed $(SOURCES)
	$(PYTHON) -m venv .venv/jvm
	"$(JVM)/bin/pip" install --quiet --disable-pip-version-check --prefer-binary ".[spark]" pytest hypothesis pyspark==4.3.0
	touch $@

# DuckLake's extension is on PyPI only for this version of DuckDB.
.venv/ducklake/installed: .venv/installed
	$(PYTHON) -m venv .venv/ducklake
	.venv/ducklake/bin/pip install --quiet --disable-pip-version-check duckdb==1.5.5 duckdb-extension-ducklake==1.5.5 pytz
	touch $@
