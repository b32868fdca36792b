"""The reference interpreter, and the semantics that it shares with the simulator."""
