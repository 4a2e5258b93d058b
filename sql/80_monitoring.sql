-- Each view shows a role only what it owns.

CREATE FUNCTION weir_internal.kind_label(kind text)
    RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_kind_label';

CREATE VIEW weir_internal.own_datasets WITH (security_barrier) AS
SELECT d.id, d.target, weir_internal.kind_label(d.kind) AS kind, d.definition, d.state_tables, d.declaration
FROM weir_internal.datasets d JOIN pg_class c ON c.oid = d.target
WHERE pg_has_role(c.relowner, 'USAGE');

CREATE FUNCTION weir_internal.pending_changes(dataset regclass, source regclass DEFAULT NULL)
    RETURNS bigint STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_pending_changes';

CREATE VIEW weir.flows WITH (security_barrier) AS
SELECT d.target AS dataset, f.name AS flow, f.kind,
       ARRAY(SELECT i.source FROM weir_internal.inputs i WHERE i.flow = f.id ORDER BY i.source::text) AS sources,
       coalesce(f.definition -> 'arguments', f.definition)::jsonb - 'format_version' AS definition, f.is_loaded
FROM weir_internal.own_datasets d JOIN weir_internal.flows f ON f.dataset = d.id;
COMMENT ON VIEW weir.flows IS 'the flows that write into each dataset, and how they were defined';

CREATE VIEW weir.lineage WITH (security_barrier) AS
SELECT DISTINCT i.source, d.target
FROM weir_internal.own_datasets d JOIN weir_internal.readings i ON i.dataset = d.id;
COMMENT ON VIEW weir.lineage IS 'which tables each dataset reads';

CREATE VIEW weir.refresh_log WITH (security_barrier) AS
SELECT d.target AS dataset, l.flow, l.strategy, l.rows_read, l.rows_inserted, l.rows_updated, l.rows_deleted,
       l.duration, l.ties, l.started_at,
       CASE WHEN l.error IS NULL THEN 'succeeded' WHEN l.is_abandoned THEN 'abandoned' ELSE 'failed' END AS status,
       l.error, l.reason, l.is_scheduled
FROM weir_internal.own_datasets d JOIN weir_internal.refresh_log l ON l.dataset = d.id;
COMMENT ON VIEW weir.refresh_log IS 'what each refresh of each flow did';

CREATE VIEW weir.feeds WITH (security_barrier) AS
SELECT e.source, e.changes_view, e.retention,
       (SELECT sum(pg_total_relation_size(log.oid))::bigint FROM pg_class log
        WHERE log.relnamespace = 'weir_internal'::regnamespace AND log.relkind = 'r'
          AND log.relname ~ ('^(log|commits)_' || e.id || '_\d$')) AS size,
       e.starts_after AS oldest_version, e.started_at AS oldest_timestamp,
       (SELECT count(*) FROM weir_internal.inputs i WHERE i.source = e.source AND i.is_captured) AS readers,
       slowest.target AS slowest_reader, slowest.name AS slowest_flow,
       weir_internal.pending_changes(slowest.target, e.source) AS unread_changes
FROM weir_internal.feeds e
JOIN pg_class c ON c.oid = e.source
LEFT JOIN LATERAL (
    SELECT d.target, f.name FROM weir_internal.inputs i
    JOIN weir_internal.flows f ON f.id = i.flow
    JOIN weir_internal.datasets d ON d.id = f.dataset
    WHERE i.source = e.source AND i.version IS NOT NULL
    ORDER BY least(i.version, i.in_flight[1] - 1), f.id LIMIT 1) slowest ON true
WHERE pg_has_role(c.relowner, 'USAGE');
COMMENT ON VIEW weir.feeds IS 'each captured table: the size of its change log in bytes, and the reader that holds it back';

CREATE FUNCTION weir_internal.running_flows()
    RETURNS TABLE (pid integer, dataset regclass, flow integer, started_at timestamptz, changes_total bigint,
                   rows_read bigint, rows_written bigint, files_done bigint, files_total bigint)
    ROWS 4 LANGUAGE c AS 'MODULE_PATHNAME', 'weir_running_flows';

CREATE VIEW weir.progress WITH (security_barrier) AS
SELECT r.pid, r.dataset, f.name AS flow,
       CASE WHEN r.rows_written > 0 THEN 'writing' WHEN r.rows_read > 0 THEN 'reading' ELSE 'querying' END AS phase,
       r.started_at, clock_timestamp() - r.started_at AS elapsed,
       r.changes_total, r.rows_read, r.rows_written, r.files_done, r.files_total
FROM weir_internal.running_flows() r LEFT JOIN weir_internal.flows f ON f.id = r.flow;
COMMENT ON VIEW weir.progress IS 'each running flow, and how far it has got';

CREATE VIEW weir.expectations WITH (security_barrier) AS
SELECT d.target AS dataset, e.name AS expectation, e.condition, e.on_violation
FROM weir_internal.own_datasets d JOIN weir_internal.expectations e ON e.dataset = d.id;
COMMENT ON VIEW weir.expectations IS 'the conditions that each dataset''s rows are checked against';

CREATE VIEW weir.expectation_results WITH (security_barrier) AS
SELECT d.target AS dataset, c.expectation, c.passed, c.failed, c.on_violation, l.flow, l.started_at
FROM weir_internal.own_datasets d JOIN weir_internal.refresh_log l ON l.dataset = d.id,
     json_to_recordset(l.checked) c (expectation text, on_violation text, passed bigint, failed bigint);
COMMENT ON VIEW weir.expectation_results IS 'how many rows met and missed each expectation, in each refresh of each flow';

-- This view has only one table in its FROM, so that owners can delete from it.
CREATE VIEW weir.quarantine WITH (security_barrier) AS
SELECT (SELECT d.target FROM weir_internal.datasets d WHERE d.id = q.dataset) AS dataset,
       q.expectations, q.data, q.flow, q.quarantined_at, q.id
FROM weir_internal.quarantine q WHERE q.dataset IN (SELECT id FROM weir_internal.own_datasets);
COMMENT ON VIEW weir.quarantine IS 'the rows that expectations have set aside, until their owner deletes them';
