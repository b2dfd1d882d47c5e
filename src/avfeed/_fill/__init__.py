"""The engine: it binds a recipe to the loader's sources, and fills batches with one reader per medium.

Terms in this package:

- An *output* fills one key of the batch, and the keys derived from it.
- A *read* is plain data that says what an output should load, such as frame numbers and a crop box.
- A *part* is a group of items that are drawn and filled together.
- A *compact* batch is headed for a device. It uses small dtypes, and is converted there.
"""
