CREATE FUNCTION weir_internal.before_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'weir_before_ddl';
CREATE FUNCTION weir_internal.after_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'weir_after_ddl';
CREATE FUNCTION weir_internal.after_drop() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'weir_after_drop';

-- ALTER VIEW and the like also rename a table's columns.
CREATE EVENT TRIGGER pg_weir_before_ddl ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER TRIGGER',
                 'CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE TRIGGER', 'CREATE SCHEMA', 'ALTER TYPE', 'DROP TABLE',
                 'DROP EXTENSION')
    EXECUTE FUNCTION weir_internal.before_ddl();
CREATE EVENT TRIGGER pg_weir_after_ddl ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER TRIGGER',
                 'CREATE TABLE', 'CREATE FOREIGN TABLE', 'CREATE TRIGGER', 'CREATE SCHEMA', 'ALTER TYPE', 'DROP TABLE')
    EXECUTE FUNCTION weir_internal.after_ddl();
CREATE EVENT TRIGGER pg_weir_after_drop ON sql_drop EXECUTE FUNCTION weir_internal.after_drop();

-- The triggers must also fire when session_replication_role is replica.
ALTER EVENT TRIGGER pg_weir_before_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_weir_after_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_weir_after_drop ENABLE ALWAYS;
