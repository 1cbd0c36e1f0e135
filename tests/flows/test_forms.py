import pytest

from shardline.config import settings
from shardline.config.spec import Spec
from shardline.errors import InputError
from shardline.flows.orchestration import forms

DEPLOYED = Spec(split={"folds": 3}, train={"epochs": 5, "augment": True})


def fields(group):
    for name, field in group["properties"].items():
        yield from fields(field["anyOf"][1]) if "anyOf" in field else [(name, field)]


def test_every_setting_has_one_field_with_a_title_of_its_own():
    named = dict(fields(forms.schema(DEPLOYED, list(Spec.model_fields), ["train.epochs"])))
    assert set(named) == {setting.name for setting in settings.declared()} | {"reset"}
    assert len({field["title"] for field in named.values()}) == len(named)
    assert next(iter(named.values()))["description"].endswith("Deployed: 5")
    assert not any("--" in field["description"] for field in named.values())


def test_what_is_entered_changes_the_deployed_spec_and_nothing_else():
    assert forms.changed(DEPLOYED, {"gate": {}, "data.source": " "}) == DEPLOYED
    entered = {
        "reset": "folds",
        "split.shares": "train=0.6, val=0.2, test=0.2",
        "data": {"data.rename": "a=b, c=d\ne=f", "data.levels": "0,4095"},
        "train": {"train.augment": "no"},
        "gate": {"gate.floors": "f1=0.8"},
    }
    assert forms.changed(DEPLOYED, entered) == Spec(
        data={"rename": {"a": "b", "c": "d", "e": "f"}, "levels": [0, 4095]},
        split={"shares": {"train": 0.6, "val": 0.2, "test": 0.2}},
        train={"epochs": 5, "augment": False},
        gate={"floors": {"f1": 0.8}},
    )
    assert forms.changed(Spec(gate={"margin": 1}), {"reset": "gate, margin"}) == Spec()


@pytest.mark.parametrize(
    ("entered", "message"),
    [
        ({"train.epoch": 1}, 'Did you mean "train.epochs"'),
        ({"reset": "fold"}, 'Did you mean "folds"'),
        ({"data.rename": "cat"}, "“Rename” is"),
        ({"train.epochs": 0}, "train.epochs is 0"),
    ],
)
def test_a_bad_entry_is_named(entered, message):
    with pytest.raises(InputError) as refusal:
        forms.changed(DEPLOYED, entered)
    assert message in forms.in_its_words(str(refusal.value))


def test_messages_name_fields_and_leave_commands_and_files_alone():
    kept = "Run `shardline build a b --resplit` on my--folds.csv."
    said = forms.in_its_words(f"{kept} Lower --batch-size, or give --no-augment or --split source.")
    assert said == f"{kept} Lower “Batch size”, or give “Augment” set to no or “Shares” source."
