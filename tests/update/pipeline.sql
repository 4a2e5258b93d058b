-- Every kind of dataset. The released version runs this, so it may use nothing newer.

CREATE TABLE orders (id int PRIMARY KEY, customer int, amount int, day date DEFAULT '2026-01-01');
CREATE TABLE names (customer int PRIMARY KEY, name text);
CREATE TABLE events (id int, name text, seq int, is_gone boolean);
CREATE TABLE visits (id int, customer int, at timestamptz);
GRANT SELECT ON orders TO :owner;
GRANT CREATE ON SCHEMA public TO :owner;
INSERT INTO names VALUES (0, 'Ann'), (1, 'Bob'), (2, 'Cy'), (3, 'Di');

SELECT weir.enable_change_feed('orders');
SELECT weir.create_auto_cdc_flow('history', 'orders', keys => '{id}', scd_type => 2, schedule => '1 hour');
SELECT weir.create_auto_cdc_flow('customers', 'names', keys => '{customer}', surrogate_key => 'key');
SELECT weir.create_snapshot_flow('copied', 'SELECT id, customer, amount, day FROM orders', keys => '{id}');
SELECT weir.create_materialized_view('recomputed', 'SELECT sum(amount) FROM orders', 'full');

-- Key 2 is deleted, key 3 is erased, and key 4 is erased from quarantine.
SELECT weir.create_auto_cdc_flow('latest', 'events', '{id}', 'seq', 1, 'is_gone', columns => '{name}');
SELECT weir.create_auto_cdc_flow('people', 'events', '{id}', 'seq', 2, 'is_gone', columns => '{name}');
SELECT weir.add_expectation('people', 'named', 'name IS NOT NULL', 'quarantine');
SELECT weir.add_expectation('latest', 'named', 'name IS NOT NULL', 'drop');
INSERT INTO events VALUES (1, 'Ann', 1, false), (2, 'Bob', 1, false), (2, 'Bob', 9, true), (3, 'secret', 1, false),
                          (4, NULL, 1, false);
SELECT weir.erase_key(dataset, key)
FROM unnest('{latest,people}'::regclass[]) dataset, (VALUES ('{"id": 3}'::jsonb), ('{"id": 4}')) keys (key);

SELECT weir.create_streaming_table('declared', 'id int', comment => 'It has no flow yet.');
SELECT weir.create_append_flow('appended', 'orders', on_update => 'append');
SELECT weir.add_expectation('appended', 'positive', 'amount > 0', 'quarantine');
SELECT weir.create_file_flow('loaded', ':folder/in', options => '{"metadata": true}');

SELECT weir.create_date_dimension('days', '2026-01-01', '2026-01-02');
SELECT weir.create_fact_flow('facts', 'SELECT id, customer, amount, day FROM orders', keys => '{id}', lookups =>
    '[{"dimension": "customers", "on": {"customer": "customer"}, "as": "customer_key"},
      {"dimension": "days", "on": {"date": "day"}, "as": "day_key"}]');
SELECT weir.create_fact_flow('visit_facts', 'TABLE visits', keys => '{id}', watermark => 'at', lookback => '1 hour',
    lookups => '[{"dimension": "customers", "on": {"customer": "customer"}, "as": "customer_key"}]');

SELECT weir.create_export('lake', 'orders', ':folder/out', '{"columns": ["id", "customer", "amount", "day"]}');

SELECT weir.set_schedule('facts', '0 3 * * *', 'Europe/Berlin'), weir.pause('facts'),
       weir.set_time_limit('facts', '1 hour'), weir.set_notify_channel('facts');
