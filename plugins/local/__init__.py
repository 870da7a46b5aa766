"""`mulligan run`: the runner on a machine with no scheduler."""
