CREATE FUNCTION weir.enable_change_feed(source regclass, retention interval DEFAULT '7 days', view_name text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_enable_change_feed';
COMMENT ON FUNCTION weir.enable_change_feed IS 'record every later change of a table, and create the view <table>_changes';

CREATE FUNCTION weir.disable_change_feed(source regclass)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_disable_change_feed';
COMMENT ON FUNCTION weir.disable_change_feed IS 'drop a table''s change feed and its view; flows go on working';

CREATE FUNCTION weir.table_changes(source regclass, start_at bigint, end_at bigint DEFAULT NULL)
    RETURNS TABLE (_change_type text, _commit_version bigint, _commit_timestamp timestamptz, data jsonb)
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_changes';
COMMENT ON FUNCTION weir.table_changes(regclass, bigint, bigint) IS 'a table''s changes between two versions, inclusive';

CREATE FUNCTION weir.table_changes(source regclass, start_at timestamptz, end_at timestamptz DEFAULT NULL)
    RETURNS TABLE (_change_type text, _commit_version bigint, _commit_timestamp timestamptz, data jsonb)
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_changes';
COMMENT ON FUNCTION weir.table_changes(regclass, timestamptz, timestamptz) IS 'a table''s changes between two times, inclusive';

CREATE FUNCTION weir.current_version(source regclass)
    RETURNS bigint STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_current_version';
COMMENT ON FUNCTION weir.current_version IS 'the newest version at or below which no further change can appear';

CREATE FUNCTION weir.table_as_of(row_type anyelement, at bigint)
    RETURNS SETOF anyelement STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_as_of';
COMMENT ON FUNCTION weir.table_as_of(anyelement, bigint) IS 'a table''s rows as of a retained version';

CREATE FUNCTION weir.table_as_of(row_type anyelement, at timestamptz)
    RETURNS SETOF anyelement STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_as_of';
COMMENT ON FUNCTION weir.table_as_of(anyelement, timestamptz) IS 'a table''s rows as of a retained time';

-- A quoted argument has no type yet, so without this overload it would be ambiguous between the two above.
CREATE FUNCTION weir.table_changes(source regclass, start_at text, end_at text DEFAULT NULL)
    RETURNS TABLE (_change_type text, _commit_version bigint, _commit_timestamp timestamptz, data jsonb)
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_changes';
COMMENT ON FUNCTION weir.table_changes(regclass, text, text) IS 'a table''s changes between two quoted versions or times';

CREATE FUNCTION weir.table_as_of(row_type anyelement, at text)
    RETURNS SETOF anyelement STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_table_as_of';
COMMENT ON FUNCTION weir.table_as_of(anyelement, text) IS 'a table''s rows as of a quoted version or time';

CREATE FUNCTION weir_internal.clean_up_feeds()
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_clean_up_feeds';

-- A log segment is sealed, retired and truncated in three transactions, and a log may have two to free.
CREATE PROCEDURE weir.clean_up() LANGUAGE plpgsql AS $$
BEGIN
    FOR step IN 1..5 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        PERFORM weir_internal.clean_up_feeds();
    END LOOP;
END
$$;
COMMENT ON PROCEDURE weir.clean_up IS 'free the changes that are past their retention and that every flow has read';
