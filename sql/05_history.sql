-- The columns that a mirror's conditions may use besides its source's columns.
CREATE VIEW weir_internal.change_metadata AS
SELECT NULL::text AS _change_type, NULL::bigint AS _commit_version, NULL::timestamptz AS _commit_timestamp;

-- Numbers a table's rows in their stored order, more cheaply than a window does.
CREATE FUNCTION weir_internal.row_place(tid)
    RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_row_place';

-- Gives the same text for all keys that a collation treats as equal. Erased keys are recognized by that text, so the
-- results must never change.
CREATE FUNCTION weir_internal.fold_key(key text)
    RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_fold_key';

CREATE FUNCTION weir.create_auto_cdc_flow(
    target text, source regclass, keys text[],
    sequence_by text DEFAULT NULL, scd_type integer DEFAULT 1,
    apply_as_delete text DEFAULT NULL, apply_as_truncate text DEFAULT NULL,
    columns text[] DEFAULT NULL, except_columns text[] DEFAULT NULL,
    track_history text[] DEFAULT NULL, track_history_except text[] DEFAULT NULL,
    ignore_null_updates boolean DEFAULT false, query text DEFAULT NULL,
    surrogate_key text DEFAULT NULL, once boolean DEFAULT false,
    schedule text DEFAULT NULL, populate boolean DEFAULT true, replace boolean DEFAULT false, name text DEFAULT NULL,
    start_column text DEFAULT NULL, end_column text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'weir_create_auto_cdc_flow';
COMMENT ON FUNCTION weir.create_auto_cdc_flow IS 'keep a type 1 or type 2 table from a table''s changes, or from a log of events';

CREATE FUNCTION weir.create_snapshot_flow(
    target text, query text, keys text[], scd_type integer DEFAULT 1, version text DEFAULT NULL,
    track_history text[] DEFAULT NULL, track_history_except text[] DEFAULT NULL, surrogate_key text DEFAULT NULL,
    schedule text DEFAULT NULL, populate boolean DEFAULT true, replace boolean DEFAULT false, name text DEFAULT NULL,
    start_column text DEFAULT NULL, end_column text DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'weir_create_snapshot_flow';
COMMENT ON FUNCTION weir.create_snapshot_flow IS 'keep a type 1 or type 2 table by comparing it with a query at each refresh';

CREATE FUNCTION weir.erase_key(dataset regclass, key jsonb)
    RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'weir_erase_key';
COMMENT ON FUNCTION weir.erase_key IS 'remove one key''s rows and all memory of its values from a type 1 or type 2 table';
