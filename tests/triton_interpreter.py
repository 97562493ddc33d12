"""Spares Triton's interpreter some chores that take most of its time and change no result."""

from dataclasses import replace


def speed_up():
    from triton.runtime import interpreter

    _patch_the_language_once(interpreter)
    _work_out_each_type_once(interpreter)
    # It repeats integer arithmetic in 64 bits, for an assertion that is off outside debug mode.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)


def _patch_the_language_once(interpreter):
    """The interpreter patches the whole language again for each call inside a kernel, after the launch did so."""
    patched_modules = set()

    def call_from_kernel(self, *args, **kwargs):
        if self.fn.__module__ not in patched_modules:
            interpreter._patch_lang(self.fn)
            patched_modules.add(self.fn.__module__)
        return self.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_from_kernel


def _remembered(function, key):
    results = {}

    def remembering(*arguments):
        if (found := key(*arguments)) not in results:
            results[found] = function(*arguments)
        return results[found]

    return remembering


def _work_out_each_type_once(interpreter):
    """Every operation builds and checks its result's type and shape afresh. A type's name says all about it."""
    tl, semantic = interpreter.tl, interpreter.interpreter_semantic
    init_block, init_tensor, broadcast = tl.block_type.__init__, tl.tensor.__init__, semantic.broadcast_impl_value

    def fields(kind, init, *arguments):
        init(made := object.__new__(kind), *arguments)
        return vars(made)

    block_fields = _remembered(
        lambda element, shape: fields(tl.block_type, init_block, element, shape),
        key=lambda element, shape: (element.name, *[getattr(size, "value", size) for size in shape]),
    )
    tensor_fields = _remembered(lambda type: fields(tl.tensor, init_tensor, None, type), key=lambda type: type.name)
    tl.block_type.__init__ = lambda self, element, shape: vars(self).update(block_fields(element, shape))
    tl.tensor.__init__ = lambda self, handle, type: vars(self).update(tensor_fields(type), handle=handle)
    semantic.broadcast_impl_value = lambda a, b: (a, b) if a.shape is b.shape else broadcast(a, b)
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype, key=lambda type: type.name)
