-- The connection comes from the environment: PGHOST, PGPORT and PGUSER.
CREATE SOURCE accounts WITH (postgres = 'dbname=bank', table = 'pgbench_accounts', columns = 'aid, bid, abalance');
CREATE SOURCE history WITH (postgres = 'dbname=bank', table = 'pgbench_history');

CREATE MATERIALIZED VIEW branches AS
SELECT bid, count(*) AS accounts, sum(abalance) AS balance FROM accounts GROUP BY bid;

-- Each of the workload's transactions changes both tables by one amount, so this is zero after every refresh.
CREATE MATERIALIZED VIEW audit AS
SELECT (SELECT sum(balance) FROM branches) - (SELECT coalesce(sum(delta), 0) FROM history) AS imbalance;

CREATE SINK branch_totals FROM branches WITH (postgres = 'dbname=bank', key = 'bid');
CREATE SINK audit_result FROM audit WITH (postgres = 'dbname=bank');
CREATE SINK branches_in_lake FROM branches WITH (delta = 'lake/branches');
