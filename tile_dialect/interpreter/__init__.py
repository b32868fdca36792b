"""The reference interpreter, and the budget of steps that it shares with the simulator."""
