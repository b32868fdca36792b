"""The ways to extend a program. A move takes a `Draft` and a value, and gives a new value."""
