import masks_support
from masks_support import with_masks
from support import build

from shardline.beam_jobs.sources.masks import source


def test_only_new_masks_are_decoded_again(tmp_path, monkeypatch):
    root, out = with_masks(tmp_path / "source", range(150)), tmp_path / "out"
    first = build(root, out, copies="exact")

    def spooled():
        return {(p, p.stat().st_mtime_ns) for p in (out / ".shardline/listed-spool").iterdir()}

    kept = spooled()
    with monkeypatch.context() as patch:
        patch.setattr(source.values, "read", None)
        assert build(root, out, copies="exact").path == first.path
    assert spooled() == kept

    second = build(with_masks(root, range(150, 153)), out, copies="exact")
    assert len(kept) > 1 and len(kept - spooled()) <= 1
    expected = {str(i): masks_support.named(masks_support.regions(i)) for i in range(153)}
    assert masks_support.masks(second) == expected
