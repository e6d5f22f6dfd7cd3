"""A private, throw-away view of the files, the network and the processes, made of Linux namespaces.

A job in a view sees the machine's files as they are. What it writes goes to a scratch folder that is removed
afterwards, and it can reach no service, no other process and no other copy of itself.

`view.py` is the launcher's side. The other modules run in the keeper, a process with only the standard library, so they
import each other by relative names.
"""
