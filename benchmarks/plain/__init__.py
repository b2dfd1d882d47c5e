"""Plain loaders, each of which takes the steps of a well-known research loader: no fewer and no more."""
