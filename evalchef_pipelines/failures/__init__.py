"""Failure modes: the named ways in which answers fail, how common each is, and which have grown."""
