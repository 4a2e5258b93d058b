-- A run that finds nothing to do writes nothing, here or anywhere else.
CREATE TABLE weir_internal.schedules (
    dataset         integer PRIMARY KEY,
    schedule        text,                           -- NULL for none: such a dataset can still be paused
    every           interval,                       -- what the text means, if it is an interval
    time_zone       text,
    since           timestamptz,                    -- where intervals count from
    is_paused       boolean NOT NULL DEFAULT false,
    time_limit      interval,
    channel         text
);

CREATE FUNCTION weir.set_schedule(dataset regclass, schedule text, time_zone text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_set_schedule';
COMMENT ON FUNCTION weir.set_schedule IS 'refresh a dataset at an interval, by cron, ''continuous''ly, or with NULL only by hand';

CREATE FUNCTION weir.pause(dataset regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_pause';
COMMENT ON FUNCTION weir.pause IS 'keep schedules, its own and its dependants'', from refreshing a dataset';

CREATE FUNCTION weir.resume(dataset regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_resume';
COMMENT ON FUNCTION weir.resume IS 'let schedules refresh a paused dataset again';

CREATE FUNCTION weir.set_time_limit(dataset regclass, time_limit interval)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_set_time_limit';
COMMENT ON FUNCTION weir.set_time_limit IS 'make any refresh of a dataset fail that takes longer, or with NULL none';

CREATE FUNCTION weir.set_notify_channel(dataset regclass, channel text DEFAULT 'pg_weir')
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_set_notify_channel';
COMMENT ON FUNCTION weir.set_notify_channel IS 'NOTIFY a channel when a refresh changes a dataset or fails, or with NULL none';

CREATE FUNCTION weir.cancel(dataset regclass)
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'weir_cancel';
COMMENT ON FUNCTION weir.cancel IS 'cancel the running refresh of a dataset, and say whether there was one';

CREATE FUNCTION weir_internal.schedule_state(dataset regclass)
    RETURNS TABLE (has_launcher boolean, next_refresh timestamptz)
    STABLE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'weir_schedule_state';

-- The refreshes that count for a dataset's status. Failures stop counting once the dataset has no flow left, as no
-- success could then clear them.
CREATE VIEW weir_internal.outcomes AS
SELECT * FROM weir_internal.refresh_log l
WHERE error IS NULL OR (NOT is_abandoned AND EXISTS (SELECT FROM weir_internal.flows f WHERE f.dataset = l.dataset));

CREATE VIEW weir.datasets WITH (security_barrier) AS
WITH RECURSIVE refreshing AS MATERIALIZED (
    -- The lock that a refresh holds on its dataset.
    SELECT objid::bigint AS dataset, min(pid) AS pid FROM pg_locks
    WHERE locktype = 'object' AND classid = 'pg_extension'::regclass AND objsubid = 1 AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND pid <> pg_backend_pid()
    GROUP BY 1
), unpaused AS NOT MATERIALIZED (
    SELECT id, target FROM weir_internal.datasets
    WHERE id NOT IN (SELECT dataset FROM weir_internal.schedules WHERE is_paused)
), held_back AS (
    -- The datasets whose scheduled refreshes have failed, and all that read from them.
    SELECT d.* FROM unpaused d
    WHERE (SELECT error FROM weir_internal.outcomes WHERE dataset = d.id AND (is_scheduled OR error IS NULL)
           ORDER BY started_at DESC LIMIT 1) IS NOT NULL
    UNION
    SELECT d.* FROM held_back
    JOIN weir_internal.readings i ON i.source = held_back.target
    JOIN unpaused d ON d.id = i.dataset
)
SELECT d.target AS dataset, d.kind, s.schedule,
       CASE WHEN s.is_paused THEN 'paused'
            WHEN latest.error IS NOT NULL THEN 'failed'
            WHEN r.pid IS NOT NULL THEN 'refreshing'
            WHEN s.schedule IS NULL THEN 'manual'
            WHEN NOT state.has_launcher THEN 'not preloaded'
            WHEN d.id IN (SELECT id FROM held_back) THEN 'waiting'
            ELSE 'scheduled' END AS status,
       (SELECT max(started_at) FROM weir_internal.refresh_log l WHERE l.dataset = d.id AND l.error IS NULL) AS last_refresh,
       state.next_refresh, weir_internal.pending_changes(d.target) AS pending_changes, latest.error AS last_error,
       s.time_zone, r.pid, s.time_limit, s.channel AS notify_channel
FROM weir_internal.own_datasets d
LEFT JOIN weir_internal.schedules s ON s.dataset = d.id
LEFT JOIN refreshing r ON r.dataset = d.id
LEFT JOIN LATERAL weir_internal.schedule_state(d.target) state ON true
LEFT JOIN LATERAL (
    SELECT error FROM weir_internal.outcomes l WHERE l.dataset = d.id ORDER BY started_at DESC LIMIT 1) latest ON true;
COMMENT ON VIEW weir.datasets IS 'each dataset: its schedule, how fresh it is, and why its latest refresh failed';
