"""Recognises a whole line of a crontab, which has a command after its timing."""

import re
from difflib import get_close_matches

from apexq.schedules.cron import unix
from apexq.schedules.cron.fields import DAY_NAMES, FieldError

_DAY_WORDS = ["L", *(spelling.upper() for day in DAY_NAMES for spelling in (day, day[:3]))]


def split_line(expression: str) -> tuple[str, str] | None:
    """The timing and the command. None if it is more likely a mistyped expression."""
    words = expression.split()
    if expression.startswith("@"):
        return (words[0], " ".join(words[1:])) if words[1:] else None
    if len(words) < 6 or "?" in words[:5] or _may_be_weekdays(words[5].upper()):
        return None
    try:
        unix.read([word.upper() for word in words[:5]])
    except FieldError:
        return None
    return " ".join(words[:5]), " ".join(words[5:])


def _may_be_weekdays(word: str) -> bool:
    """The other dialects have the day of the week where a crontab has its command."""
    names = re.findall("[A-Z]+", word)
    has_only_days = all(get_close_matches(name, _DAY_WORDS, cutoff=0.75) for name in names)
    return has_only_days and bool(re.fullmatch(r"[\w*?,/#-]+", word))
