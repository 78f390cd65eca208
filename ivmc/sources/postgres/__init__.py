"""Tables of a PostgreSQL database as a source, through logical replication with the built-in plugin `pgoutput`."""

from importlib.util import find_spec

from ivmc.errors import Error

if not find_spec("psycopg"):
    raise Error("PostgreSQL needs another library: pip install 'ivmc[postgres]'")
