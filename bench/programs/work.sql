-- Inserts, an index, a join and grouping, over @rows rows.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < @rows)
INSERT INTO orders SELECT i, i * 7919 % 50021, 'item' || (i * 31 % 1009), i % 977 / 7.0 FROM n;
CREATE INDEX by_customer ON orders(customer);
SELECT item, count(*), sum(price) FROM orders GROUP BY item ORDER BY 3 DESC LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b ON b.id = a.customer WHERE b.item LIKE '%7%';
