#!/bin/sh
# Keep views over a PostgreSQL database while pgbench writes to it, and pass them on to PostgreSQL and Delta.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
. "$here/server.sh"
cp "$here/views.sql" .
export IVMC_DB=views.duckdb

run() { printf '\n$ %s\n' "$1"; eval "$1"; }

run 'createdb bank && pgbench --initialize --scale 2 bank 2> /dev/null'
run 'psql -q bank -c "ALTER TABLE pgbench_history REPLICA IDENTITY FULL"  # it has no primary key'
run 'ivmc create views.sql'
run 'ivmc refresh --follow > steps.log & follower=$!'
run 'pgbench --no-vacuum --client 2 --rate 200 --time 3 bank > /dev/null & writer=$!'
for _ in 1 2; do
    sleep 1
    run 'psql --csv bank -c "TABLE audit_result"'
done
wait "$writer"
run 'kill -TERM $follower && wait $follower && tail -n 3 steps.log'
run 'ivmc refresh && ivmc status'
run 'psql -tA -F, bank -c "SELECT * FROM branch_totals ORDER BY bid"'
run 'psql -tA -F, bank -c "SELECT bid, count(*), sum(abalance) FROM pgbench_accounts GROUP BY bid ORDER BY bid"'
run 'ls lake/branches/_delta_log | tail -n 1'
run 'ivmc verify'
run 'ivmc drop --all'
run 'psql --csv bank -c "SELECT count(*) AS slots FROM pg_replication_slots"'
