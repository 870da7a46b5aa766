"""Pure decisions: facts in, a verdict with its reason out. Time is an argument."""
