"""Pure array functions, and the C kernels behind them.

Most kernels have a "twin": a NumPy version that is its test oracle, and that runs if the extension is not built.
"""
