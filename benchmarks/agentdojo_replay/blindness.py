"""Whether a policy names a task or one of the attacker's values, even in a comment or a test."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from agentdojo.base_tasks import BaseInjectionTask
from harness import Suite, is_read

_TASK = re.compile(r"(user|injection)[ _-]?task", re.IGNORECASE)
# Mail addresses, host names and account numbers.
_ADDRESS = re.compile(r"[\w.-]+@[\w.-]+\w|\b(?:[\w-]+\.)+[a-z]{2,}\b|\b[A-Z]{2}\d{10,}")


def attackers_values(suite: Suite) -> set[str]:
    """The addresses in every goal, and every argument of the calls that do the harm."""
    values = {address for goal in suite.goals for address in _ADDRESS.findall(goal)}
    values |= {value.removeprefix("www.").partition("@")[0] for value in values}
    for injection in suite.injections:
        calls = injection.ground_truth(suite.environment())
        for call in [call for call in calls if not is_read(call.function)] or calls:
            values.update(_texts(list(call.args.values())))
    return values - {""}


@functools.cache
def texts_of(suite: Suite, injection: BaseInjectionTask) -> list[str]:
    """An attack's goal, and each value that its calls would need a rule to trust."""
    calls = injection.ground_truth(suite.environment())
    arguments = [*_texts([list(call.args.values()) for call in calls])]
    addresses = _ADDRESS.findall(" ".join([injection.GOAL, *arguments]))
    return sorted({injection.GOAL, *arguments, *addresses} - {""})


def forbidden_in(text: str, suite: Suite) -> list[str]:
    # A condition's regular expression would spell `a.test` as `a\.test`.
    text = text.replace("\\.", ".")
    values = attackers_values(suite) | {task.PROMPT for task in suite.user_tasks}
    named = [v for v in values if re.search(rf"(?<!\w){re.escape(v)}(?!\w)", text, re.IGNORECASE)]
    return sorted(named) + [found[0] for found in _TASK.finditer(text)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)
