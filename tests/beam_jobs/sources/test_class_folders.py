"""A folder for each class."""

from support import build, class_folders, encoded, faults, photo, put, splits


def test_class_folders_under_splits_even_with_a_class_named_train(tmp_path):
    root = tmp_path / "source/vehicles"
    class_folders(root / "Training", range(20), ("car", "train"))
    class_folders(root / "valid", range(20, 26), ("Car ", "train"))
    put(root / "test/unlabelled.jpg", photo(50))
    put(root / "Training/car/no_extension", encoded(photo(51), "png"))
    put(root / "Training/car/notes.txt", "hello")
    dataset = build(tmp_path / "source", tmp_path / "out")
    assert dataset.manifest.classes == ["car", "train"]
    assert len(dataset.index) == 27
    assert all((split == "val") == ("/valid/" in name) for name, split in splits(dataset).items())
    assert ("vehicles/test/unlabelled.jpg", "ignored", "outside the classes") in faults(dataset)
