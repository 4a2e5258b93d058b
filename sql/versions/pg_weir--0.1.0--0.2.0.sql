\echo Use "ALTER EXTENSION pg_weir UPDATE" to load this file. \quit
