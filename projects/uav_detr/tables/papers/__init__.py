"""One file for each table. docs/tables.md describes the fields."""
