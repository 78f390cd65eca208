#!/bin/sh
# Keep thirty days of hourly log files, and their daily rollups for good.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")"/views.sql "$(dirname "$0")"/write.py "$work"
cd "$work"
export IVMC_DB=logs.duckdb

run() { printf '\n$ %s\n' "$1"; eval "$1"; }
totals="duckdb -csv -c \"SELECT count(DISTINCT day) AS days, sum(requests) AS requests FROM 'rollups/*/*.parquet'\""

run 'python3 write.py $(seq 0 39)'
run 'ivmc create views.sql'
run 'ls -dr logs/* | tail -n +31 | xargs rm -r  # purge all but the latest thirty days'
run 'ivmc refresh'
run "$totals"
run 'python3 write.py 2 20  # one file is in time, and one is too late'
run 'ivmc refresh'
run "$totals"
run 'ivmc verify'
