-- Without GROUP BY, an ordered first() and a sum of BIGNUM are merged with the changes, and reread nothing.
-- setup
CREATE TABLE bids (id INTEGER, who VARCHAR, price INTEGER, huge BIGNUM);
INSERT INTO bids SELECT i, nullif('b' || i % 4, 'b3'), nullif(i * 7 % 13, 5), (i - 5 || repeat('9', 45))::BIGNUM FROM range(12) t(i);
-- views
CREATE MATERIALIZED VIEW ends AS
SELECT first(who ORDER BY id DESC) AS latest, last(who ORDER BY price NULLS FIRST, id) AS dearest,
    any_value(who ORDER BY id DESC) AS named, first(id ORDER BY price DESC NULLS FIRST, id) FILTER (who = 'b1') AS own,
    count(*) AS bids
FROM bids;
CREATE MATERIALIZED VIEW total AS SELECT sum(huge) AS exact, sum(DISTINCT price::BIGNUM) AS prices FROM bids;
-- step
INSERT INTO bids SELECT id + 20, who, price + 1, huge FROM bids, range(2) WHERE id IN (1, 7);
-- step
DELETE FROM bids WHERE id >= 11;
-- step
DELETE FROM bids;
