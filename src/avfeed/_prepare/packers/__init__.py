"""A packer for each kind of medium. It takes what to store from the engine's outputs that read the medium."""
