"""The decisions behind a program, kept so that it can be made again with simpler ones."""

import random


class Choices:
    """Draws numbers from a seed, or replays a record of them. Zero is always the simplest.

    The record has a list for each step of the program, so a step can go without upsetting the rest.
    """

    def __init__(self, seed, record=None):
        self.seed, self.record = seed, [[]]
        self._random, self._replayed = random.Random(seed), record

    def next_step(self, steps):
        """Starts a step, unless a drawn program has `steps` or a replayed one is at its end."""
        if len(self.record) > (steps if self._replayed is None else len(self._replayed) - 1):
            return False
        self.record.append([])
        return True

    def integer(self, low, high):
        """With both ends."""
        step, span = self.record[-1], max(high - low, 0)
        if self._replayed is None:
            step.append(self._random.randint(0, span))
        else:
            given = self._replayed[len(self.record) - 1]
            step.append(min(given[len(step)], span) if len(step) < len(given) else 0)
        return low + step[-1]

    def chance(self, probability):
        return self.integer(0, 99) >= 100 * (1 - probability)

    def pick(self, options):
        options = list(options)
        return options[self.integer(0, len(options) - 1)]

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.integer(0, len(items) - 1)) for _ in range(len(items))]
