"""The places that CREATE SINK can keep a view in. Each module imports its own library."""
