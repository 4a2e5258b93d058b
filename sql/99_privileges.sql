-- Whatever default privileges the installing role has, the catalog is private and the public views are readable.
DO $$
DECLARE
    relation record;
BEGIN
    FOR relation IN
        SELECT DISTINCT c.oid::regclass AS name, CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS grantee
        FROM pg_class c, aclexplode(c.relacl) acl
        WHERE c.relnamespace = 'weir_internal'::regnamespace AND acl.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation.name, relation.grantee);
    END LOOP;

    -- pg_dump carries the catalog's rows and counters.
    FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = 'weir_internal'::regnamespace AND relkind IN ('r', 'S')
    LOOP
        PERFORM pg_extension_config_dump(relation.oid, '');
    END LOOP;
    -- While nothing is captured, no event trigger notices that one of these tables is dropped.
    PERFORM pg_extension_config_dump('weir_internal.ended_feeds', 'WHERE source IN (SELECT oid FROM pg_catalog.pg_class)');
END
$$;

GRANT SELECT ON ALL TABLES IN SCHEMA weir TO PUBLIC;
GRANT DELETE ON weir.quarantine TO PUBLIC;
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA weir TO PUBLIC;

-- Whoever could attach `capture` to a table of their own could forge changes.
REVOKE ALL ON ALL ROUTINES IN SCHEMA weir_internal FROM PUBLIC;
GRANT EXECUTE ON FUNCTION weir_internal.row_hash, weir_internal.row_place, weir_internal.row_as_jsonb,
    weir_internal.fold_key, weir_internal.kind_label TO PUBLIC;
-- These functions check privileges themselves.
GRANT EXECUTE ON FUNCTION weir_internal.pending_changes, weir_internal.schedule_state, weir_internal.clean_up_feeds TO PUBLIC;
GRANT EXECUTE ON FUNCTION weir_internal.running_flows TO PUBLIC;
