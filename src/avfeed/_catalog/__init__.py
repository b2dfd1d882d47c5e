"""The catalog: a table of items, and the code that opens a row's media."""
