# Starts a PostgreSQL server on 127.0.0.1 in the folder $work, and removes both when the shell exits.
initdb=$(command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null | tail -n 1)
[ -n "$initdb" ] || { echo 'PostgreSQL is not installed; `make demo-postgres` installs it' >&2; exit 1; }
PATH="$PATH:$(dirname "$(realpath "$initdb")")"

work=$(mktemp -d)
cd "$work"
as_server=
if [ "$(id -u)" = 0 ]; then  # PostgreSQL refuses to run as root
    chown nobody "$work"
    as_server='setpriv --reuid=nobody'
fi
trap 'kill ${follower:-} 2> /dev/null || true; $as_server pg_ctl stop -s -D data -m immediate; rm -rf "$work"' EXIT

PGPORT=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export PGHOST=127.0.0.1 PGPORT PGUSER=postgres
$as_server initdb -D data --auth=trust --username=postgres --no-sync > /dev/null
$as_server pg_ctl start -s -D data -l data/log -o "-h 127.0.0.1 -k $work -c wal_level=logical"
