"""Which network the `network` setting stands for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardline.dataset import Dataset
from shardline.errors import InputError, suggest
from shardline.model.networks import pretrained, weights
from shardline.model.serving.card import Design
from shardline.runtime import usercode


class Choice(NamedTuple):
    name: str
    is_pretrained: bool
    """True for a backbone and for our own pretrained networks, but not for a user's function."""

    def design(self, dataset: Dataset, **fields: Any) -> Design:
        """The network's design for this dataset, with a task's own `fields`."""
        manifest = dataset.manifest
        if manifest.images:
            fields["channels"] = 3 if self.is_pretrained else manifest.images.channels
        fields["columns"] = manifest.columns
        return Design(task=manifest.task, classes=manifest.present_classes, **fields)


class Networks(NamedTuple):
    """The names of a task's own networks. `auto` stands for the first of either kind."""

    from_scratch: Sequence[str]
    pretrained: Sequence[str] = ()
    releases: Sequence[weights.Release] = ()
    """The weights that the first pretrained one needs."""

    def choose(self, network: str, dataset: Dataset, *, may_pretrain: bool = True) -> Choice:
        """Besides its own names, a task takes a user's function and, for images, a backbone."""
        if network == "auto":
            if may_pretrain and pretrained.suits(dataset, *self.releases):
                return Choice(self.pretrained[0], is_pretrained=True)
            return Choice(self.from_scratch[0], is_pretrained=False)
        if network in self.from_scratch or usercode.is_reference(network):
            return Choice(network, is_pretrained=False)
        if network in self.pretrained or (dataset.manifest.images and _may_be_backbone(network)):
            return Choice(network, is_pretrained=True)
        hint = suggest(network, [*self.from_scratch, *self.pretrained])
        raise InputError(
            f'"{network}" is not a network for {dataset.manifest.task} data. {hint} A '
            "backbone's name or file.py:function can be given too."
        )


def _may_be_backbone(name: str) -> bool:
    """A plain word is taken for a typing slip, and is not looked up on a hub."""
    return not name.isalpha() and name not in pretrained.OWN_NAMES
