"""The probe on transformers' `generate`, inside which each forward pass is a step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

from tracediff_collectors import faults
from tracediff_collectors.inputs import measure

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job


def attach(job: Job) -> None:
    """Probe `generate` once it is imported."""

    def make(original: Function) -> Function:
        def generate(*args: Any, **kwargs: Any) -> Any:
            loop = job.threads.loop
            outermost, generated = not (loop.generating or loop.busy), loop.generated
            prompt = job.notes.attempt("Reading the prompt", _prompt, args, kwargs) if outermost else None
            try:
                if outermost:
                    loop.generating, loop.prompts = True, prompt[0] if prompt else 0
                result = original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if outermost:
                    loop.generating = False
            # An encoder's pass gives no token, and one that checks a draft gives several.
            if prompt and (made := job.notes.attempt("Counting tokens", _new_tokens, args[0], prompt, result)):
                loop.add_tokens(made - (loop.generated - generated))
            return result

        return generate

    def on_generation(module: Any) -> None:
        if module.GenerationMixin.__module__ == module.__name__:
            job.patches.wrap(module.GenerationMixin, "generate", make)

    for name in ("transformers.generation.utils", "transformers.generation_utils"):
        job.patches.after_import(name, on_generation)


def _prompt(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[int]:
    """The shape of its ids, or only its rows if it is given in another form."""
    shape, tokens = measure((*args[1:2], kwargs))
    return shape if tokens else shape[:1]


def _new_tokens(model: Any, prompt: Sequence[int], result: Any) -> int:
    shape, _ = measure(getattr(result, "sequences", result))
    if len(shape) != 2:
        return 0
    # A decoder's output repeats its prompt. After an encoder, it begins with one token that was given too.
    given = 1 if getattr(model.config, "is_encoder_decoder", False) else prompt[1] if len(prompt) == 2 else 0
    return max(0, shape[0] * (shape[1] - given))
