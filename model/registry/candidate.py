"""One run's model, from training to the decision on it. Each step can tell if it is done."""

import json
from typing import Any

from shardline import dataset as datasets
from shardline.config.settings import make_spec
from shardline.config.spec import Spec
from shardline.dataset import summary
from shardline.model import api
from shardline.model.registry import gate, model_folder
from shardline.model.registry.runs import Run, Runs
from shardline.model.training import training_key
from shardline.progress import log
from shardline.runtime import hashing, storage
from shardline.tasks import METRICS

_OUTPUTS = ("metrics.json", "report.html")


class Candidate:
    def __init__(self, runs: Runs, dataset: str, spec: Spec) -> None:
        self._runs, self._dataset, self._spec = runs, datasets.open_dataset(dataset), spec
        self._dataset.stored_splits(spec.evaluate.split)  # Refuses a missing split before training.
        fine_tune = bool(spec.gate and spec.gate.fine_tune)
        # The current model stays out of the key, or each promotion would call for another training.
        key = hashing.of_text(training_key.training_key(self._dataset, spec), fine_tune)
        self.name = runs.name_for(f"{key:016x}")
        self.folder = runs.folder(self.name)
        self.model = f"{self.folder}/model"
        self._rival = name if (name := runs.current()) and name != self.name else None
        self._rival_model = self._rival and f"{runs.folder(self._rival)}/model"
        self._gate = spec.gate.model_dump(mode="json", exclude={"notify"}) if spec.gate else None

    def is_trained(self) -> bool:
        return bool(model_folder.whole_models(self.model, self._dataset.manifest.folds))

    def train(self) -> None:
        spec = self._spec
        if spec.gate and spec.gate.fine_tune and self._rival_model:
            if api.can_fine_tune(self._rival_model, self._dataset.path, spec):
                spec = make_spec(spec, ["train"], {"from_model": self._rival_model})
            else:
                log.info("The current model does not suit this data, so the new one starts afresh.")
        for stale in ("evaluated", "run.json"):
            storage.remove(f"{self.folder}/{stale}")
        api.train(self._dataset.path, self.model, spec)

    def is_evaluated(self) -> bool:
        try:
            return storage.read(f"{self.folder}/evaluated").decode() == self._evaluation_state()
        except FileNotFoundError:
            return False

    def evaluate(self) -> None:
        api.evaluate(self.model, self._dataset.path, self._spec, self.folder, self._rival_model)
        storage.write(f"{self.folder}/evaluated", self._evaluation_state())

    def metrics(self) -> dict[str, Any]:
        return json.loads(storage.read(f"{self.folder}/metrics.json"))

    def earlier_decision(self) -> Run | None:
        """The decision on this model, if it was the last one made and under the same gate.

        So a model that was rolled back stays so until something changes.
        """
        run = self._runs.read(self.name)
        if not run or run.gate != self._gate or run.metrics != self._headline():
            return None
        is_last = all(other.time <= run.time for other in self._runs.finished())
        return run if is_last and (run.outcome != "promoted" or self._runs.current()) else None

    def decide(self) -> Run:
        spec, rival = self._spec, self._rival and self._runs.read(self._rival)
        manifest, profile = self._dataset.manifest, summary.profile(self._dataset)
        drift = summary.drift(rival.profile, profile, manifest.renamed) if rival else {}
        decision, val, current_val = gate.NO_GATE, {}, None
        if spec.gate:
            evidence = api.compare(self.model, self._rival_model, self._dataset.path, spec)
            decision = gate.decide(spec.gate, manifest.headlines, evidence, drift)
            pair = evidence.current
            val, current_val = (pair.new, pair.other) if pair else (evidence.val, None)
        # The record comes last, so that a run that is interrupted here decides again.
        if decision.outcome == "promoted":
            self._runs.make_current(self.name)
        return self._runs.record(
            self.name,
            version=manifest.version,
            settings=spec.train.model_dump(mode="json", exclude_defaults=True),
            gate=self._gate,
            val=val,
            current_val=current_val,
            metrics=self._headline(),
            drift=drift,
            profile=profile,
            **decision._asdict(),
        )

    def _headline(self) -> dict[str, Any]:
        wanted = ("split", "examples", "headline", "leading", "covered", *METRICS)
        return {name: value for name, value in self.metrics().items() if name in wanted}

    def _evaluation_state(self) -> str:
        """The settings and the outputs' checksums: if any changes, the model is scored again."""
        checksums = (datasets.checksum(f"{self.folder}/{name}") for name in _OUTPUTS)
        settings = self._spec.evaluate
        settings = settings.model_copy(update={"max_distance": settings.training_distance})
        return " ".join([settings.model_dump_json(), *checksums])
