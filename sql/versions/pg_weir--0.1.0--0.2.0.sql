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

CREATE OR REPLACE VIEW weir.flows WITH (security_barrier) AS
SELECT d.target AS dataset, f.name AS flow, f.kind,
       ARRAY(SELECT i.source FROM weir_internal.inputs i WHERE i.flow = f.id ORDER BY i.source::text) AS sources,
       coalesce(f.definition -> 'arguments', f.definition)::jsonb - 'format_version' AS definition, f.is_loaded
FROM weir_internal.own_datasets d JOIN weir_internal.flows f ON f.dataset = d.id;

CREATE FUNCTION weir_internal.kind_label(kind text)
    RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_kind_label';

CREATE OR REPLACE VIEW weir_internal.own_datasets WITH (security_barrier) AS
SELECT d.id, d.target, weir_internal.kind_label(d.kind) AS kind, d.definition, d.state_tables, d.declaration
FROM weir_internal.datasets d JOIN pg_class c ON c.oid = d.target
WHERE pg_has_role(c.relowner, 'USAGE');

CREATE FUNCTION weir_internal.kind_is_derived(kind text)
    RETURNS boolean IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_kind_is_derived';

CREATE OR REPLACE FUNCTION weir_internal.leave_out_of_subscriptions() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dataset regclass;
BEGIN
    DELETE FROM pg_subscription_rel USING pg_class c
    WHERE c.oid = srrelid AND c.relnamespace = 'weir_internal'::regnamespace;
    IF FOUND THEN
        RAISE NOTICE 'pg_weir''s change logs and catalog are left out of the subscription';
    END IF;
    -- Their guard is a statement trigger, which the apply worker doesn't fire.
    FOR dataset IN
        DELETE FROM pg_subscription_rel USING weir_internal.datasets
        WHERE target = srrelid AND weir_internal.kind_is_derived(kind) RETURNING target
    LOOP
        RAISE WARNING 'table % is left out of the subscription', dataset
            USING DETAIL = 'It is a materialized view or a fact table of this database, which only its refreshes change.';
    END LOOP;
END
$$;

REVOKE ALL ON FUNCTION weir_internal.fold_key, weir_internal.kind_label, weir_internal.kind_is_derived FROM PUBLIC;
GRANT EXECUTE ON FUNCTION weir_internal.fold_key, weir_internal.kind_label TO PUBLIC;

SELECT weir_internal.finish_update();
DROP FUNCTION weir_internal.finish_update();
