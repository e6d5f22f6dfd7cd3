"""Sharing the one hook that JAX calls after a jitted function with `jax_debug_nans`, for which it was made."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults, patching

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function, Patches

_UNSET = object()


class CallHook:
    """Has `ours` called with the hook's arguments and the caller's frame. A thread's own hook hides the global one."""

    def __init__(self, api: Any, patches: Patches, ours: Callable[..., None]) -> None:
        self._ours: Callable[..., None] | None = ours
        self._state = api._post_hook_state if hasattr(api, "_post_hook_state") else _OlderState(api.jax_jit)
        self.renew()
        patches.on_removal(self._remove)
        if not isinstance(self._state, _OlderState):
            patches.on_removal(patching.Patch(api, "_post_hook_state", self).remove)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)

    def set_global(self, theirs: Any) -> None:
        """JAX calls this and the next, since we stand where it keeps the hook."""
        self._state.set_global(self._both(theirs))

    def set_local(self, theirs: Any) -> None:
        """For the calling thread."""
        self._state.set_local(self._both(theirs))

    def renew(self) -> None:
        """Join whichever hooks are set now. Older releases replace them without our hearing of it."""
        for hook, change in ((self._state.get_global(), self.set_global), (self._state.get_local(), self.set_local)):
            if (hook is None or callable(hook)) and getattr(hook, "owner", None) is not self:
                change(getattr(hook, "theirs", hook))

    def _remove(self) -> None:
        self._ours, hook = None, self._state.get_global()
        self._state.set_global(getattr(hook, "theirs", hook))

    def _both(self, theirs: Any) -> Function:
        def hook(jitted: Any, args: Any, kwargs: Any, output: Any) -> None:
            if ours := self._ours:
                ours(jitted, args, kwargs, output, sys._getframe().f_back)
            try:
                if theirs:
                    theirs(jitted, args, kwargs, output)
            except BaseException as error:
                faults.step_out(error)
                raise

        vars(hook).update(owner=self, theirs=theirs)
        return patching.uncounted(hook)


class _OlderState:
    """Where older releases keep the hook. There, a thread whose hook is None has the global one."""

    def __init__(self, jit: Any) -> None:
        self._jit = jit

    def get_global(self) -> Any:
        return self._jit.global_state().post_hook

    def get_local(self) -> Any:
        return self._jit.thread_local_state().post_hook or _UNSET

    def set_global(self, hook: Any) -> None:
        self._jit.global_state().post_hook = hook

    def set_local(self, hook: Any) -> None:
        self._jit.thread_local_state().post_hook = hook
