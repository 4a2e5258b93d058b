-- The ledger: what each file flow has read. It commits with the rows.
CREATE TABLE weir_internal.files (
    flow            integer NOT NULL,
    stamp           bigint NOT NULL,                -- a hash of the next four columns, as last listed
    path            text NOT NULL,
    size            bigint NOT NULL,
    modified        bigint NOT NULL,                -- microseconds since 1970
    identity        text NOT NULL,                  -- an inode or an etag
    state           text NOT NULL,
    is_due          boolean NOT NULL,               -- to be read again even if it doesn't change
    is_replacing    boolean NOT NULL,               -- the next rows read from it replace those already loaded
    has_lost_rows   boolean NOT NULL,               -- rows were loaded from content that it no longer has
    rows            bigint NOT NULL,
    error           text,
    progress        json,
    row_paths       text[] NOT NULL,                -- for a renamed file, the paths of its loaded rows, in order
    ingested_at     bigint NOT NULL,                -- when it last gave rows, in microseconds since 2000
    read_at         timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (flow, stamp)
);

-- The fields of _metadata in a file flow's query.
CREATE VIEW weir_internal.file_metadata AS
SELECT NULL::text AS file_path, NULL::text AS file_name, NULL::bigint AS file_size,
       NULL::timestamptz AS file_modified_at, NULL::timestamptz AS file_modification_time,
       NULL::timestamptz AS ingested_at;

CREATE FUNCTION weir.create_file_flow(
    target text, path text, format text DEFAULT NULL, options jsonb DEFAULT '{}', query text DEFAULT NULL,
    schedule text DEFAULT NULL, populate boolean DEFAULT true, replace boolean DEFAULT false, name text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'weir_create_file_flow';
COMMENT ON FUNCTION weir.create_file_flow IS 'load each file under a folder, glob or object-store URL exactly once';

CREATE FUNCTION weir.reload_file(dataset regclass, path text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_reload_file';
COMMENT ON FUNCTION weir.reload_file IS 'make the next refresh read a file again';

CREATE VIEW weir.files WITH (security_barrier) AS
SELECT d.target AS dataset, l.path, l.state, l.rows, l.error, f.name AS flow, l.size,
       to_timestamp(l.modified / 1e6) AS modified_at, l.read_at
FROM weir_internal.files l
JOIN weir_internal.flows f ON f.id = l.flow
JOIN weir_internal.datasets d ON d.id = f.dataset
JOIN pg_class c ON c.oid = d.target
WHERE pg_has_role(c.relowner, 'USAGE');
COMMENT ON VIEW weir.files IS 'each file that a flow has met: whether it is loaded, its rows, and why not';
