"""The engine: it binds a recipe to its sources, and has one reader for each medium."""
