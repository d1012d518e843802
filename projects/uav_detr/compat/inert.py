"""The placeholder for the classes and functions that a pickle names, so that loading it runs none of their code."""


class _Inert:
    """Accepts and discards whatever a pickle passes to it."""

    def __init__(self, *_args: object, **_kwargs: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...

    def __setitem__(self, _key: object, _value: object) -> None: ...

    def append(self, _item: object) -> None: ...


def make_inert_class() -> type:
    """Return a new class on each call, since a pickle can modify the attributes of any object that it is given."""
    return type("Inert", (_Inert,), {})
