"""Array functions and the native kernels behind them."""
