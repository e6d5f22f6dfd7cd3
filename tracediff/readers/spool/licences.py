"""Whether a package's metadata declares an open-source licence."""

import re
from email.parser import HeaderParser

_OPEN = re.compile(
    r"\b(?:MIT|0?BSD|Apache|[AL]?GPL(?:v\d)?|MPL|EPL|EUPL|CDDL|ISCL?|PSFL?|CNRI|Python-2|ZPL|Zlib|BSL-1\.0|CC0|HPND|NCSA"
    r"|AFL|UPL|CeCILL|Artistic|Unlicense|Public Domain|General Public Licen[cs]e|Mozilla Public|Eclipse Public"
    r"|Boost Software|Python Software Foundation|Redistribution and use in source and binary forms"
    r"|Permission is hereby granted, free of charge)\b",
    re.IGNORECASE,
)
"""By their names, or by their opening words, since some packages give the whole text."""
_CLOSED = re.compile(r"proprietary|confidential|internal use|LicenseRef-(?!Public-Domain)", re.IGNORECASE)
_OPENING = 1000
"""Further on, a licence's text may go on to those of the libraries that the package bundles."""


def is_open_source(metadata: str) -> bool:
    """`metadata` is the text of METADATA or PKG-INFO. Any sign that the package is private overrules the rest."""
    headers = HeaderParser().parsestr(metadata)
    classifiers = [str(line) for line in headers.get_all("Classifier", [])]
    declared = [" ".join(str(headers.get(name, "")).split())[:_OPENING] for name in ("License-Expression", "License")]
    declared += [line for line in classifiers if line.startswith("License ::")]
    if any(line.startswith("Private ::") for line in classifiers) or any(map(_CLOSED.search, declared)):
        return False
    return any("OSI Approved" in text or _OPEN.search(text) for text in declared)
