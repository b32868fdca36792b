"""Turns the ops between ranks into plain copies, and tasks that signal or wait."""
