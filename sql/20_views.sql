CREATE FUNCTION weir.create_materialized_view(name text, query text, refresh_mode text DEFAULT 'auto',
                                              schedule text DEFAULT NULL, populate boolean DEFAULT true,
                                              replace boolean DEFAULT false)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'weir_create_materialized_view';
COMMENT ON FUNCTION weir.create_materialized_view IS 'create a table that each refresh makes equal to a query';

-- The tables of materialized views are indexed by this hash, so its results must never change.
CREATE FUNCTION weir_internal.row_hash(VARIADIC "any")
    RETURNS bigint IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'weir_row_hash';
