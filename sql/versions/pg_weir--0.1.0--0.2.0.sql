\echo Use "ALTER EXTENSION pg_weir UPDATE" to load this file. \quit

-- Only the new library has this function. A process that has loaded the old one keeps it.
DO $$
BEGIN
    CREATE FUNCTION weir_internal.finish_update() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_finish_update';
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = 'this session still runs the library of pg_weir 0.1.0',
        HINT = 'Restart the server if it preloads pg_weir, or else connect again. Then repeat the update.';
END
$$;

CREATE FUNCTION weir_internal.fold_key(key text)
    RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_fold_key';
REVOKE ALL ON FUNCTION weir_internal.fold_key FROM PUBLIC;
GRANT EXECUTE ON FUNCTION weir_internal.fold_key TO PUBLIC;

CREATE OR REPLACE VIEW weir.flows WITH (security_barrier) AS
SELECT d.target AS dataset, f.name AS flow, f.kind,
       ARRAY(SELECT i.source FROM weir_internal.inputs i WHERE i.flow = f.id ORDER BY i.source::text) AS sources,
       coalesce(f.definition -> 'arguments', f.definition)::jsonb - 'format_version' AS definition, f.is_loaded
FROM weir_internal.own_datasets d JOIN weir_internal.flows f ON f.dataset = d.id;

SELECT weir_internal.finish_update();
DROP FUNCTION weir_internal.finish_update();
