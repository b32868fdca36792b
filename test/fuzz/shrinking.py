"""Makes a failing program smaller, by making it again from fewer and simpler choices."""

from .checking import check
from .choices import Choices
from .program import generate


def _simpler(record, step, number):
    """Records to try in place of this one: without a step, or with one choice of it lowered."""
    if number is None:
        return [[*record[:step], *record[step + 1 :]]] * (step > 0)
    choices = record[step]
    lower = sorted({0, choices[number] // 8, choices[number] // 2} - {choices[number]})
    edited = ([*choices[:number], less, *choices[number + 1 :]] for less in lower)
    return [[*record[:step], changed, *record[step + 1 :]] for changed in edited]


def _weight(program):
    return program.text.count("\n"), sum(getattr(x, "size", 0) for x in program.inputs)


def shrink(seed, judge=check, attempts=150, only=()):
    """The smallest program found that fails as that of `seed` does, and its outcome."""
    choices = Choices(seed)
    best = generate(choices, only)
    record, outcome, tried = choices.record, judge(best), set()

    def improve(step, number):
        nonlocal best, record, outcome
        for candidate in _simpler(record, step, number):
            program = generate(choices := Choices(seed, candidate), only)
            key = program.text, repr(program.options), program.tuning
            if len(tried) >= attempts or key in tried or _weight(program) > _weight(best):
                continue
            tried.add(key)
            if (found := judge(program)).problem and found.kind == outcome.kind:
                best, record, outcome = program, choices.record, found
                return

    before = None
    while record != before and len(tried) < attempts:
        before = record
        for step in reversed(range(len(record))):
            improve(step, None)
        for step in range(len(record)):
            number = 0
            while number < len(record[step]) and len(tried) < attempts:
                improve(step, number)
                number += 1
    return best, outcome
