-- Raw requests are kept for thirty days. A day's rollup can still change for a week, and then stays for good.
CREATE MATERIALIZED VIEW daily WITH (freeze = 'day < current_date - 7') AS
SELECT day, page, count(*) AS requests, count(DISTINCT visitor) AS visitors
FROM 'logs/*/*.parquet'
GROUP BY day, page;

CREATE SINK rollups FROM daily WITH (parquet = 'rollups', partition_by = 'day');
