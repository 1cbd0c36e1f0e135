import numpy as np

from shardline.beam_jobs.sources.annotations.yolo import yolo_rows


def test_large_centred_poses_are_told_from_polygons():
    random = np.random.default_rng(0)

    def ring(radius):
        angles = random.uniform(0, 7) + np.linspace(0, 2 * np.pi, 12, endpoint=False)
        return (0.5 + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()

    for radius in (0.05, 0.15, 0.25, 0.3):
        box = [0.5, 0.5, 2.1 * radius, 2.1 * radius]
        assert yolo_rows.ending_of([box + ring(radius) for _ in range(20)]) == "keypoints"
        assert yolo_rows.ending_of([ring(radius) for _ in range(20)]) == "corners"
