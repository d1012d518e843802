"""The base class of hooks that have state."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...compat import Content, is_resuming


class StatefulHook(Hook):
    """A hook whose `state_dict` is saved in checkpoints, under `hooks` and its `name`, and restored on resuming.

    By default the state is the attributes that `state_attributes` names.
    `RecipeHook` removes it from a run that has a hook of one of the classes in `replaced_by`.
    """

    name: str
    replaced_by: tuple[type[Hook], ...] = ()
    state_attributes: tuple[str, ...] = ()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.state_attributes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.state_attributes:
            setattr(self, name, state[name])

    def before_save_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        checkpoint.setdefault("hooks", {})[self.name] = self.state_dict()

    def after_load_checkpoint(self, runner: Runner, checkpoint: Content) -> None:
        if is_resuming(runner) and (state := checkpoint.get("hooks", {}).get(self.name)):
            self.load_state_dict(state)
