"""A copy of a dataset's records in folds, each of which holds whole identities."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardline.dataset import Dataset, checksum
from shardline.dataset.manifest import INDEX, Shard, SplitInfo
from shardline.errors import InputError
from shardline.fileformats import tfrecord
from shardline.runtime import hashing, storage
from shardline.splitting import assign, groups
from shardline.splitting.groups import NOWHERE


class Folded(Dataset):
    """One fold is `val`, and all the others are `train`."""

    def stored_splits(self, split: str, fold: int = 0) -> list[str]:
        stored = list(self.manifest.splits)
        held_out = stored.pop(fold)
        return stored if split == "train" else [held_out]


def numbers(dataset: Dataset, most: int) -> np.ndarray:
    """[N] the fold of each row of the index. Every class is spread over the folds."""
    keys, identity = groups.number(hashing.of_rows(dataset.index.select(["identity"])))
    if (count := min(most, len(keys))) < 2:
        raise InputError(
            "All examples share one identity, so no model could judge one without having seen it. "
            "Choose a finer --identity."
        )
    ((owner, classes),) = dataset.manifest.asked.strata([dataset.index])
    pairs = np.unique(np.stack([identity[owner], classes], axis=1).astype(np.int32), axis=0)
    unplaced = np.full(len(keys), NOWHERE, np.int8)
    identities = assign.Identities(keys, np.bincount(identity).astype(np.int32), pairs, unplaced)
    return assign.assign(identities, np.full(count, 1 / count), 0, stratify=True)[identity]


def write(dataset: Dataset, fold_of: np.ndarray, folder: str) -> Folded:
    """Each fold is one shard, whose rows keep the order that they have in the dataset."""
    task, splits, parts = dataset.manifest.asked, {}, []
    for number, fold in enumerate(np.unique(fold_of)):
        name, rows = f"fold{number}", dataset.index.filter(fold_of == fold)
        with storage.create(path := f"{folder}/{name}.tfrecord", durable=False) as stream:
            stream.writelines(tfrecord.frame([b""], [record]) for record in dataset.records(rows))
        lengths = rows["length"].to_numpy().astype(np.int64)
        places = {"split": name, "shard": number, "offset": lengths.cumsum() - lengths}
        columns = {n: np.broadcast_to(values, len(rows)).tolist() for n, values in places.items()}
        parts.append(pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns))
        classes = np.bincount(task.labels(rows).classes, minlength=len(dataset.classes))
        shard = Shard(
            name=f"{name}.tfrecord",
            examples=len(rows),
            bytes=int(lengths.sum()),
            checksum=checksum(path),
        )
        splits[name] = SplitInfo(
            examples=len(rows),
            identities=len(rows["identity"].unique()),
            objects=int(task.objects_in(rows).sum()),
            most_objects=task.room_for(rows),
            classes=classes.tolist(),
            shards=[shard],
        )
    pq.write_table(pa.concat_tables(parts), f"{folder}/{INDEX}")
    return Folded(folder, dataset.manifest.model_copy(update={"splits": splits}))
