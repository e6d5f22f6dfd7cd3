"""Recognising secrets in commands, messages and source code: by the name that they are given, or by their shape."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence

HIDDEN = "REDACTED"


def word_set(text: str) -> frozenset[str]:
    """The words of `text`."""
    return frozenset(text.split())


_ALWAYS_SECRET = re.compile("secret|passw|passphrase|pwd|(?:api|access|private)key|credential|authoriz|webhook|bearer")
"""Anywhere in a word of a setting's name."""
_SECRET = re.compile(
    r"(?:\w*token|\w*(?<!mon)(?<!tur)(?<!hot)key|o?auth|pass|pw|pat|cookie|sig|signature|dsn|jwt|cred)(s?)"
)
"""A whole word, which in a model's settings often means something else. The words beside it then say so."""
_HARMLESS_BEFORE = word_set(
    "pad eos bos unk sep cls mask max min per num n new start end stop next first last special image placeholder total "
    "sort text label input output target cache group metric monitor column state model forward backward single no "
    "prompt add ignore primary"
)
_HARMLESS_AFTER = word_set(
    "id ids type types len length limit count size dim dims budget column columns field name names per value padding "
    "dropout level pattern frame frames point points at through rate mode method"
)
_HARMLESS_LAST = word_set("file path dir stdin")
_QUANTITY = re.compile(r"[-+\d.e_]{1,9}[kKMB]?")

_PLAIN = r"""\\[^"]|[^\s'"&;]"""
_VALUE = (
    r"""\\"[^"]*\\"|\[[^\]]{0,2000}\]"""
    # One word of a shell, which may join quoted and escaped parts, as in `abc\&def` and `'ab'"cd"`.
    rf"""|(?:"[^"]*"|'[^']*'|{_PLAIN})(?:"[^\s",:]*"|'[^\s',:]*'|(?![,}}`]+[.:)]?(?:[\s'"&;]|$))(?:{_PLAIN}))*"""
)
_SETTER = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--?[A-Za-z][\w.-]*)(?:=|[ \t]+(?!--))|(?P<key>[A-Za-z_][\w.-]*)"""
    # After a key: an equals sign, or a colon as in JSON, in YAML, and in the braces of Hydra's overrides.
    r"""(?:=|\\?["']\s*:\s*|:[ \t]+(?!\w+ REDACTED)|:(?=[^\s/:][^\n]{0,500}})))"""
)
_SETTER_VALUE = re.compile(_VALUE)
_ARGUMENT = re.compile(r"([-+]{0,2}[A-Za-z_][\w.-]*)=(.+)", re.DOTALL)
_AFTER_PREFIX = re.compile(
    r"(?i)(\b(?:authorization|x-api-key|x-auth-token|private-token|cookie):[ \t]*(?:(?:bearer|basic|token) +)?"
    r"|\bbearer +(?=[\w.~+/=-]{12})|\bwandb login +(?!-)|\bcurl\b[^;|&\n]{0,200}? (?:-u|--user) +)[^\s'\";&]+"
)
_URL_CREDENTIALS = re.compile(
    r"""(?<=://)[^\s/'"]+(?=@)|(?<=://)[^\s/:'"]+:(?!\d+/)[^\s@'"]+(?=@)"""
    r"""|(?<![^\s='"])[\w.+-]{1,64}:[^\s/'"]+(?=@(?!sha256:)[\w(])"""  # With no scheme, as in `name:password@host`.
)
_QUERY = re.compile(r"(?<=[\w/][?&])((?:code|session|sessionid|sid|ticket)=|[\w.-]+=(?=[\w%+=~-]{24}))[^\s'\"&;#]+")
"""In an address, a long opaque value is a credential whatever it is called."""
_TOKEN_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|sk-[\w-]{20,}|[sr]k_live_\w{16,}|xox[abeprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|pypi-[\w-]{40,}"
    r"|wandb_v1_\w{20,}|dapi[0-9a-f]{32}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+|(?<=/bot)\d+:[\w-]{30,}"
)
_ACCOUNT = re.compile(
    r"(?<![\w-])((?:-u|--[\w-]*(?:user|username|login))(?:=|[ \t]+)['\"]?)(?!\d+:)[\w.@+-]+:[^\s'\"]+"
)
_PAIR = re.compile(rf"(?<!\S)(?=([A-Za-z_][\w.]*)[ \t]+(?!-)({_VALUE}))")
"""A name and its value as two words, as in `--opts password abc`."""
_PEM = re.compile(r"(?<=PRIVATE KEY-----)(?s:.+?)(?=-----END|\Z)")
_ASSIGNED = re.compile(
    r"""(?:(?P<key>["'][\w.-]+["'])\]?\s*(?:[:,]|[=!]?=)|(?P<name>\w+)(?:\s*:[\w\[\]|. ,]+)?\s*[:=!]?=)"""
    r"""[\s(]*[rbufRBUF]{0,2}\Z"""
)
"""What stands before a string: `name =`, `name: str =`, `name ==`, `"key":`, `["key"] =` or `get("key",`."""
_LOOKUP = re.compile(r"""(?:get|getenv|setdefault)\(\s*["'][\w.-]+["']\s*,""")
_MAY_BE_NAMED = re.compile("secret|pass|pw|key|cred|auth|webhook|bearer|token|pat|cookie|sig|dsn|jwt")
"""A quick test for the names above."""
_NAME_REACH = 120
_SHORTEST_TOKEN, _PUNCTUATION = 15, re.compile(r"[\s=:@]")
_GENERATED = re.compile(r"(?=\S*\d)(?=\S*[A-Za-z])[\w+/=-]{16,}")
_AMBIGUOUS = word_set("key keys sig signature")
"""In a sentence these are nearly always something else."""
_CREDENTIALS = word_set("token auth pass pw cookie dsn jwt cred creds")
"""In code, a name that ends otherwise, such as `key` or `embed_tokens`, must have a value that looks generated."""


def is_secret(name: str, value: str) -> bool:
    """True for `--hf_token_write`, `apiKey` and `DB_PWD`; false for `--max-tokens`, `--tokenizer` and `--pad-token`."""
    words = _words_of(name)
    if not words or words[-1] in _HARMLESS_LAST:
        return False
    if _ALWAYS_SECRET.search("".join(words)):
        return True
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        if (found := _SECRET.fullmatch(word)) and before not in _HARMLESS_BEFORE and after not in _HARMLESS_AFTER:
            counted = bool(found[1] or after) and _QUANTITY.fullmatch(value)
            if not counted:
                return True
    return False


def hidden(value: str) -> str:
    """What stands for a secret. A switch such as `True` is none."""
    if value.lower() in ("true", "false", "none", ""):
        return value
    quote = value[0] if value[0] in "'\"" and len(value) > 1 and value[-1] == value[0] else ""
    return f"{quote}{HIDDEN}{quote}"


def cleaned_words(words: Sequence[str]) -> tuple[str, ...]:
    """A command. An argument is one value even when it holds spaces, unless it is a script for a shell."""
    cleaned, before = [], ""
    for word in words:
        found = _ARGUMENT.fullmatch(word)
        if _is_value_of(before, word):
            cleaned.append(hidden(word))
        elif found and _is_value_of(f"--{found[1].lstrip('+-')}", found[2]) and not re.fullmatch(r"-[a-z]*c", before):
            cleaned.append(f"{found[1]}={hidden(found[2])}")
        else:
            cleaned.append(cleaned_text(word))
        # A flag in the plural, such as `--api-keys`, may take all the words up to the next flag.
        takes_more = re.fullmatch(r"--[\w.-]+s", before) and not word.startswith("-") and is_secret(before, word)
        before = before if takes_more else word
    return tuple(cleaned)


def cleaned_text(text: str, *, prose: bool = False) -> str:
    """A line for a shell, a setting, or a job's output. In `prose`, words such as `key` and `pass` are only words."""
    text = _without_shapes(_ACCOUNT.sub(rf"\1{HIDDEN}", _AFTER_PREFIX.sub(rf"\1{HIDDEN}", text)))
    spans = []
    for setter in _SETTER.finditer(text):
        name, value = setter["flag"] or setter["key"], _SETTER_VALUE.match(text, setter.end())
        if value and is_secret(name, value[0]):
            in_a_sentence = setter[0].rstrip() == f"{name}:" or name.lower() in _AMBIGUOUS
            if not (prose and in_a_sentence) or (_is_telling(name) and "." not in name):
                spans.append(value.span())
    first_flag = text.find(" --")
    for pair in _PAIR.finditer(text, first_flag) if first_flag >= 0 else ():
        if _is_value_of(pair[1], pair[2]) and (not prose or _is_telling(pair[1])):
            spans.append(pair.span(2))
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], hidden(text[start:end])]
            position = end
    return "".join(kept) + text[position:]


def cleaned_literal(source: str, start: int, end: int) -> str:
    """The string or comment at this place in Python source. It stays one, with as many lines."""
    text = source[start:end]
    if text[0] == "#":
        return cleaned_text(text, prose=True)
    quote = text[:3] if text[:3] in ('"' * 3, "'" * 3) else text[0]
    value, lead = text[len(quote) : -len(quote)], source[max(0, start - _NAME_REACH) : start]
    if value[:1] not in ("", "<", "[", "{") and re.search(r"\w", value) and _is_given_a_secret_name(lead, value):
        cleaned = hidden(value).strip("'\"")
    elif len(value) < _SHORTEST_TOKEN and not _PUNCTUATION.search(value):
        return text
    elif "{" in value:  # Perhaps an f-string, whose expressions must stay whole.
        cleaned = "".join(
            part if index % 2 else _without_shapes(part) for index, part in enumerate(re.split(r"(\{.*\})", value))
        )
    else:
        cleaned = _without_shapes(value) if "\\" in value or "\n" in value else cleaned_text(value, prose=True)
    if cleaned == value:
        return text
    line_end = "\n" if len(quote) > 1 else "\\\n"
    return quote + cleaned + line_end * (value.count("\n") - cleaned.count("\n")) + quote


def secrets_in(words: Sequence[str]) -> Iterator[str]:
    """The secrets of a command that can be recognised elsewhere too, such as in the job's own error message."""
    for before, word, cleaned in zip(("", *words), words, cleaned_words(words), strict=False):
        parts: list[str] = []
        with contextlib.suppress(ValueError):
            parts = shlex.split(word)
        if cleaned == word:
            continue
        if len(parts) > 1 and cleaned != HIDDEN:  # A whole command, given as one argument.
            yield from secrets_in(parts)
        elif found := re.fullmatch(re.escape(cleaned).replace(HIDDEN, "(.+)"), word, re.DOTALL):
            for value in (part for group in found.groups() for part in (group, group.partition(":")[2])):
                if not value.isalpha() or "://" in word or _is_telling(f"{before} {word}"):
                    yield value


def without_tokens(text: str) -> str:
    """`text` without tokens of known shapes, such as GitHub's `ghp_...`."""
    return _TOKEN_SHAPES.sub(HIDDEN, text)


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_telling(name: str) -> bool:
    """Whether the name can mean nothing but a secret."""
    return bool(_ALWAYS_SECRET.search("".join(_words_of(name))))


def _is_value_of(before: str, word: str) -> bool:
    """Whether `word` is a secret, going by the word before it."""
    if re.fullmatch(r"--?[\w.-]+", before):
        return not word.startswith("--") and (is_secret(before, word) or bool(_ACCOUNT.match(f"{before} {word}")))
    last = "".join(_words_of(before.rpartition(".")[2])) if re.fullmatch(r"[A-Za-z_][\w.]*", before) else ""
    ends_so = re.search(r"(?:secret|passw(?:or)?d|passphrase|pwd|credentials?|token|key)$", last)
    return bool(ends_so) and not word.startswith("-") and is_secret(before, word)


def _is_given_a_secret_name(lead: str, value: str) -> bool:
    if not _MAY_BE_NAMED.search(lead.lower()) or not (found := _ASSIGNED.search(lead)):
        return False
    name = found["name"] or found["key"]
    if found["key"] and "," in found[0] and not _LOOKUP.search(lead[max(0, found.start() - 20) :]):
        return False  # Two items of a list.
    if _is_telling(name):
        return is_secret(name, value)
    words = _words_of(name)
    is_plain = bool(words) and words[-1] in _CREDENTIALS and "{" not in value
    return is_secret(name, value) and (is_plain or bool(_GENERATED.fullmatch(value)))


def _without_shapes(text: str) -> str:
    text = _URL_CREDENTIALS.sub(HIDDEN, text) if "@" in text else text
    return without_tokens(_PEM.sub(HIDDEN, _QUERY.sub(rf"\1{HIDDEN}", text)))
