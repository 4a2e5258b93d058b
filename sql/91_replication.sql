-- PostgreSQL lets no extension keep its tables out of a publication FOR ALL TABLES.

CREATE FUNCTION weir_internal.warn_of_publication() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication name;
BEGIN
    FOR publication IN
        SELECT DISTINCT p.pubname FROM pg_event_trigger_ddl_commands() command
        JOIN pg_publication p ON (command.classid, command.objid) = ('pg_publication'::regclass, p.oid)
        WHERE p.puballtables
    LOOP
        RAISE WARNING 'publication "%" includes pg_weir''s change logs and catalog', publication
            USING DETAIL = 'They hold deleted and quarantined rows, and a subscriber must have each of these tables.',
                  HINT = 'Publish FOR TABLES IN SCHEMA instead.';
    END LOOP;
END
$$;
CREATE EVENT TRIGGER pg_weir_after_publication ON ddl_command_end WHEN TAG IN ('CREATE PUBLICATION')
    EXECUTE FUNCTION weir_internal.warn_of_publication();

CREATE FUNCTION weir_internal.kind_is_derived(kind text)
    RETURNS boolean IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_kind_is_derived';

-- Another server's catalog and logs would corrupt ours. No command takes one table out of a subscription, but the apply
-- worker passes over those that are not listed, and an error here would leave a replication slot behind.
-- The command has yet to commit the rows that it listed, so no worker has begun to copy those tables.
CREATE FUNCTION weir_internal.leave_out_of_subscriptions() RETURNS event_trigger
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
CREATE EVENT TRIGGER pg_weir_after_subscription ON ddl_command_end
    WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION')
    EXECUTE FUNCTION weir_internal.leave_out_of_subscriptions();
ALTER EVENT TRIGGER pg_weir_after_subscription ENABLE ALWAYS;
