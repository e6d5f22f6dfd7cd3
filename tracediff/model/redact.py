"""Taking home folders, login and host names, and secrets out of a run, so that it is safe to post."""

import contextlib
import functools
import getpass
import os
import re
import socket
import sys
from dataclasses import replace

from tracediff.model.frames import Frame
from tracediff.model.run import Notice, Run, Setting

HIDDEN = "REDACTED"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A login or host with one of these names identifies nobody, and removing it would mangle commands and prose.
_ORDINARY = sys.stdlib_module_names | _words(
    "admin app base batch bin build candidate baseline ci cluster colab compute conda container cpu cuda data debian "
    "default demo dev developer docker env eval gpu guest home host jovyan lib lightning linux local localhost login "
    "main mark master max min model nobody node notebook numpy nvidia pytorch python rank root run runner sandbox "
    "script server src step sys tensorflow test tmp torch tracediff train trainer transformers ubuntu user usr "
    "venv vscode will work worker workspace"
)
_ALWAYS_SECRET = re.compile("secret|passw|passphrase|pwd|(?:api|access|private)key|credential|authoriz|webhook|bearer")
"""Anywhere in a word of a setting's name."""
_SECRET = re.compile(
    r"(?:\w*token|\w*(?<!mon)(?<!tur)(?<!hot)key|o?auth|pass|pw|pat|cookie|sig|signature|dsn|jwt|cred)(s?)"
)
"""A whole word, which in a model's settings often means something else. The words beside it then say so."""
_HARMLESS_BEFORE = _words(
    "pad eos bos unk sep cls mask max min per num n new start end stop next first last special image placeholder total "
    "sort text label input output target cache group metric monitor column state model forward backward single no "
    "prompt add ignore primary"
)
_HARMLESS_AFTER = _words(
    "id ids type types len length limit count size dim dims budget column columns field name names per value padding "
    "dropout level pattern frame frames point points at through rate mode method"
)
_HARMLESS_LAST = _words("file path dir stdin")
_QUANTITY = re.compile(r"[-+\d.e_]{1,9}[kKMB]?")

_NAME = r"[^\s/\\:;,'\"`<>|()]+"
_PATH_START = r"(?:(?<![\w.~-])(?<!:/)|(?<=^-[A-Za-z])|(?<=\s-[A-Za-z]))"
_HOME = re.compile(
    rf"\b[A-Za-z]:[/\\]+(?i:Users|Documents and Settings)[/\\]+(?:{_NAME}(?: {_NAME}){{1,2}}(?=[/\\])|{_NAME})"
    rf"|{_PATH_START}(?:(?:/[\w.-]+){{0,3}}?/(?:home\d*|homes|[Uu]sers)/(?![\w-]+\.py\b){_NAME}|/root(?![\w.-]))"
    r"|(?<![^\s=:'\"])~[a-z][\w.-]*(?=/)"
)
_VALUE = r"""\\"[^"]*\\"|"[^"]*"|'[^']*'|\[[^\]]{0,2000}\]|[^\s'"&;]*[^\s'"&;,}]"""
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
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:")


def redact(run: Run) -> Run:
    """`run` without private text in its command, frames, settings and notices."""
    machine = _this_machine()
    return replace(
        run,
        command=machine.command(run.command),
        frames=tuple(machine.frame(frame) for frame in run.frames),
        settings={key: machine.setting(key, value) for key, value in run.settings.items()},
        notices=tuple(Notice(notice.id, machine.text(notice.message)) for notice in run.notices),
    )


def redact_text(text: str) -> str:
    """`text` without home folders, this machine's login and host names, and whatever is written like a secret."""
    return _this_machine().text(text)


class _Machine:
    """Removes what is private anywhere, and the names that are private here."""

    def __init__(self, home: str, login: str, host: str) -> None:
        # Containers set HOME to / or /tmp, which tell nothing and begin many other paths.
        personal = len(re.findall(r"[^/\\]+", home)) > 1
        self._home = re.compile(rf"{_PATH_START}{re.escape(home.rstrip('/'))}(?![\w.-])") if personal else None
        names = {host: "HOST", host.partition(".")[0]: "HOST", login: "USER"}
        self._stand_ins = {
            name.lower(): stand_in
            for name, stand_in in names.items()
            if len(name) > 2 and name.lower() not in _ORDINARY and not name.isdigit()
        }
        choices = "|".join(re.escape(name) for name in sorted(self._stand_ins, key=len, reverse=True)) or "(?!)"
        # The first alternative steps over the names of flags.
        self._names = re.compile(rf"(?<!\S)--[\w-]+|(?<![A-Za-z0-9])({choices})(?![A-Za-z0-9])", re.I | re.A)

    def text(self, text: str) -> str:
        return self._without_names(self._without_homes(_without_secrets(text)))

    def command(self, words: tuple[str, ...]) -> tuple[str, ...]:
        cleaned, flag = [], ""
        for word in words:
            cleaned.append(self._argument(word, flag))
            # A flag in the plural, such as `--api-keys`, may take all the words up to the next flag.
            takes_more = re.fullmatch(r"--[\w.-]+s", flag) and not word.startswith("-")
            flag = flag if takes_more and _is_secret(flag, word) else word
        return tuple(cleaned)

    def frame(self, frame: Frame) -> Frame:
        if frame.origin in ("operator", "kernel", "marker"):
            return frame
        # Function names and paths from an import root are what runs are matched on, so no login is sought in them.
        is_function = frame.file or frame.origin == "builtin"
        name = self._without_homes(frame.name) if is_function else self.text(frame.name)
        file = self._without_homes(frame.file)
        if _ABSOLUTE.match(file):
            folder, slash, base = file.rpartition("/")
            file = self._without_names(folder) + slash + base
        return frame if (name, file) == (frame.name, frame.file) else replace(frame, name=name, file=file)

    def setting(self, key: str, value: Setting) -> Setting:
        if not isinstance(value, str):
            return value
        return _hidden(value) if _is_secret(key, value) else self.text(value)

    def _argument(self, word: str, before: str) -> str:
        """An argument is one value even when it holds spaces, unless it is a script for a shell."""
        if re.fullmatch(r"--?[\w.-]+", before) and _is_secret(before, word) and not word.startswith("--"):
            return _hidden(word)
        found = _ARGUMENT.fullmatch(word)
        if found and _is_secret(found[1], found[2]) and not re.fullmatch(r"-[a-z]*c", before):
            return f"{found[1]}={_hidden(found[2])}"
        return self.text(word)

    def _without_homes(self, text: str) -> str:
        if "/" not in text and "\\" not in text:
            return text
        return _HOME.sub("~", self._home.sub("~", text) if self._home else text)

    def _without_names(self, text: str) -> str:
        return self._names.sub(lambda found: self._stand_ins[found[1].lower()] if found[1] else found[0], text)


_machine = functools.cache(_Machine)


def _this_machine() -> _Machine:
    login = ""
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        login = getpass.getuser()
    return _machine(os.path.expanduser("~"), login, socket.gethostname())


def _is_secret(name: str, value: str) -> bool:
    """True for `--hf_token_write`, `apiKey` and `DB_PWD`; false for `--max-tokens`, `--tokenizer` and `--pad-token`."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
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


def _hidden(value: str) -> str:
    if value.lower() in ("true", "false", "none", ""):
        return value
    quote = value[0] if value[0] in "'\"" and len(value) > 1 and value[-1] == value[0] else ""
    return f"{quote}{HIDDEN}{quote}"


def _without_secrets(text: str) -> str:
    text = _URL_CREDENTIALS.sub(HIDDEN, _QUERY.sub(rf"\1{HIDDEN}", _AFTER_PREFIX.sub(rf"\1{HIDDEN}", text)))
    kept, position = [], 0
    for setter in _SETTER.finditer(text):
        value = _SETTER_VALUE.match(text, setter.end()) if setter.start() >= position else None
        if value and _is_secret(setter["flag"] or setter["key"], value[0]):
            kept += [text[position : value.start()], _hidden(value[0])]
            position = value.end()
    return _TOKEN_SHAPES.sub(HIDDEN, "".join(kept) + text[position:])
