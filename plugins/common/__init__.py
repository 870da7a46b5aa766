"""All policy, and the machinery that the schedulers share. Imports no scheduler."""
