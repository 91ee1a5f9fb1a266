"""The library's messages name Python's keywords. On the command line, they become flags."""

import re
from collections.abc import Collection

OTHER_FLAGS = {"source": "data", "groups": "group"}
MENTION = re.compile(
    r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")  # What is quoted came from the user.
    | `(?P<name>[a-z]\w*)(?:=(?P<value>[^`]*))?`
    | (?<!\S)(?P<bare>[a-z]+(?:_[a-z]+)+)(?=[,.:]?(?:\s|$))
    | ^(?P<subject>[a-z]+\d?)(?=\ must\ |\ is\ above\ the\ limit)""",
    re.VERBOSE,
)


def flag(name: str) -> str:
    return "--" + OTHER_FLAGS.get(name, name).replace("_", "-")


def with_flags(text: str, options: Collection[str] = ()) -> str:
    """`text`, with each keyword in backticks as its flag.

    The command's `options` need no backticks where they can be nothing else: if they have an
    underscore, or begin a message of `require_count` or `require_positive`.

    >>> with_flags("give `labelled=M` or `official_test=False`, not '`x`'")
    "give --labelled M or --no-official-test, not '`x`'"
    """

    def rewrite(mention: re.Match[str]) -> str:
        name, value = mention["name"], mention["value"]
        if name is None:
            word = mention["bare"] or mention["subject"]
            return flag(word) if word in options else mention[0]
        if value in (None, "", "True"):
            return flag(name)
        if value == "False":
            return flag(f"no_{name}")
        value = value.strip('"')
        return flag(name) + ("=" if value.startswith(("-", "'-")) else " ") + value

    return MENTION.sub(rewrite, text)
