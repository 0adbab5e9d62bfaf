"""The commands, and what only they know about: flags, defaults, strategies and the run folder."""
