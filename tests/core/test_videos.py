import numpy as np
import pytest
from PIL import Image, ImageOps
from support import photo, put, scene, video

from shardline.imaging import videos


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
@pytest.mark.parametrize(("fps", "numbers"), [(2, [0, 15, 30]), (0.5, [0]), (99, range(40))])
def test_frames_come_at_the_rate_asked_for(tmp_path, name, fps, numbers):
    greys = [Image.new("RGB", (32, 32), (6 * i,) * 3) for i in range(40)]
    frames = list(videos.frames(str(video(tmp_path / name, greys, rate=30)), fps))
    assert [frame.number for frame in frames] == list(numbers)
    assert [frame.seconds for frame in frames] == pytest.approx(np.divide(numbers, 30), abs=1e-3)
    assert [round(np.mean(frame.upright()) / 6) for frame in frames] == list(numbers)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turn", [0, 90, 180, -90])
def test_frames_are_upright(tmp_path, turn, mirror):
    (frame,) = videos.frames(str(video(tmp_path / "a.mp4", [photo(0)], turn=turn, mirror=mirror)))
    shown = photo(0).rotate(turn, expand=True)
    shown = ImageOps.mirror(shown) if mirror else shown
    assert np.abs(np.int32(frame.upright()) - np.int32(shown)).mean() < 6


def test_what_is_no_video_is_refused(tmp_path):
    whole = video(tmp_path / "a.mp4", [photo(i) for i in range(5)]).read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"ffconcat version 1.0\nfile a.mp4\n"):
        with pytest.raises(videos.VideoError):
            list(videos.frames(str(put(tmp_path / "b.mp4", content))))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_is_refused(tmp_path, name):
    whole = video(tmp_path / name, [scene(i, (96, 72)) for i in range(30)]).read_bytes()
    assert len(list(videos.frames(str(tmp_path / name)))) == 6
    with pytest.raises(videos.VideoError):
        list(videos.frames(str(put(tmp_path / name, whole[: len(whole) // 2]))))
