"""The processes that `serve` runs. They join the other parts of `common`, none of which imports them."""
