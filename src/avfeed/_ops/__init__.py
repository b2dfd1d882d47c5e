"""Pure array functions and the native kernels behind them."""
