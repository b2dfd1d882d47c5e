"""Drop-in replacements for five research loaders: change one import."""
