"""Spares Triton's interpreter two chores that take most of its time and change no result."""

from dataclasses import replace


def speed_up():
    from triton.runtime import interpreter

    patched_modules = set()

    def call_from_kernel(self, *args, **kwargs):
        # The interpreter patches the whole language again for each call inside a kernel, after the launch did so.
        if self.fn.__module__ not in patched_modules:
            interpreter._patch_lang(self.fn)
            patched_modules.add(self.fn.__module__)
        return self.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_from_kernel
    # It also repeats integer arithmetic in 64 bits, for an assertion that is off outside debug mode.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
