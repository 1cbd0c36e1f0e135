import json

import pytest
from listed import found_in, items_in, listed, write
from support import photo, put, video

from shardline.beam_jobs.sources.interface import Example
from shardline.errors import InputError

NOSE, TAIL = (8.5, 6, 2), (24, 18, 2)
BOTH = {"nose": NOSE, "tail": TAIL}


def objects_in(root, files, **settings):
    """Those of a.png, each with its class and its points that are not hidden."""
    write(root, {"a.png": ""} | files)
    (one,) = (e for e in items_in(root, **settings) if isinstance(e, Example) and "a.png" in e.name)
    across, down = (40, 32) if one.relative else (1, 1)
    return [
        (b.label, {n: (x * across, y * down, v) for n, (x, y, v) in b.points.items() if v})
        for b in one.boxes
    ]


def coco(*annotations, names=("nose", "tail")):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png"}],
            "annotations": [{"image_id": 1, "category_id": 1} | one for one in annotations],
            "categories": [{"id": 1, "name": "cat", "keypoints": names}],
        }
    )


def labelme(*shapes):
    kinds = {1: "point", 2: "rectangle"}
    drawn = [
        {"label": label, "points": points, "group_id": group, "shape_type": kinds[len(points)]}
        for label, group, *points in shapes
    ]
    return {"a.json": json.dumps({"shapes": drawn, "imagePath": "a.png"})}


def cvat(shapes):
    return {"x.xml": f'<annotations><image name="a.png">{shapes}</image></annotations>'}


DLC = "scorer,me,me,me,me\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
YOLO = "0 0.4 0.4 0.5 0.5 0.2125 0.1875"
BOX = [[1, 1], [30, 30]]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"x.json": coco({"bbox": [1, 1, 30, 30], "keypoints": [*NOSE, *TAIL]})}, [("cat", BOTH)]),
        ({"x.json": coco({"keypoints": [8.5, 6, 1, 5, 5, 0]})}, [("cat", {"nose": (8.5, 6, 1)})]),
        ({"x.json": coco({"keypoints": [*NOSE]}, names=[])}, [("cat", {"0": NOSE})]),
        (
            {
                "a.txt": f"{YOLO} 0.6 0.5625",
                "data.yaml": "names: [cat]\nkpt_shape: [2, 2]\nkpt_names: {0: [nose, tail]}",
            },
            [("cat", BOTH)],
        ),
        ({"a.txt": f"{YOLO} 2 0 0 0 0.9", "classes.txt": "cat"}, [("cat", {"0": NOSE})]),
        ({"x.csv": f"{DLC}labeled-data\\v\\a.png,8.5,6,24,18"}, [("animal", BOTH)]),
        (
            {"x.csv": "\ufeff" + f"{DLC}a.png,8.5,6,,\n".replace(",", ";").replace(".5", ",5")},
            [("animal", {"nose": NOSE})],
        ),
        (
            {
                "x.csv": "scorer,,,me,me,me,me,me,me,me,me\nindividuals,,,a,a,b,b,c,c,single,single\n"
                "bodyparts,,,nose,nose,nose,nose,nose,nose,door,door\ncoords,,,x,y,x,y,x,y,x,y\n"
                "labeled-data,v,a.png,8.5,6,,,24,18,24,18",
                "machinelabels.csv": "scorer,m,m,m\nbodyparts,nose,nose,nose\n"
                "coords,x,y,likelihood\na.png,1,1,0.9",
            },
            [("animal", {"nose": NOSE}), ("animal", {"nose": TAIL}), ("scene", {"door": TAIL})],
        ),
        (labelme(("tail", None, [24, 18]), ("nose", None, [8.5, 6])), [("object", BOTH)]),
        (
            labelme(
                ("cat", 1, *BOX), ("dog", 2, *BOX), ("nose", 2, [8.5, 6]), ("nose", 1, [24, 18])
            ),
            [("cat", {"nose": TAIL}), ("dog", {"nose": NOSE})],
        ),
        (
            labelme(
                ("nose", None, [8.5, 6]),
                ("nose", None, [24, 18]),
                ("cat", None, *BOX),
                ("dog", None, [12, 12], [1, 1]),
            ),
            [("cat", {"nose": TAIL}), ("dog", {"nose": NOSE})],
        ),
        (
            labelme(("egg", None, [8.5, 6]), ("egg", None, [24, 18])),
            [("egg", {"point": NOSE}), ("egg", {"point": TAIL})],
        ),
        (
            cvat(
                '<skeleton label="cat"><points label="nose" points="8.5,6" occluded="1"/>'
                '<points label="tail" points="1,1" outside="1"/></skeleton>'
            ),
            [("cat", {"nose": (8.5, 6, 1)})],
        ),
        (cvat('<points label="cat" points="8.5,6;24,18"/>'), [("cat", {"0": NOSE, "1": TAIL})]),
        (
            cvat('<points label="egg" points="8.5,6;24,18"/><points label="egg" points="8.5,6"/>'),
            [("egg", {"point": place}) for place in (NOSE, TAIL, NOSE)],
        ),
        (
            {"x.csv": "image,nose_x,nose_y,tail_x,tail_y\na.png,8.5,6,24,18\na.png,-1,-1,24,18"},
            [("object", BOTH), ("object", {"tail": TAIL})],
        ),
        (
            {"x.csv": "file;class;x1;y1;v1;x2;y2;x3;y3\na.png;cat;3;3;0;8,5;6;24;18"},
            [("cat", {"2": NOSE, "3": TAIL})],
        ),
        ({"x.csv": "image,point,x,y\na.png,nose,8.5,6\na.png,tail,24,18"}, [("object", BOTH)]),
        ({"x.csv": "image,label,x,y\na.png,cat,0.2125,0.1875"}, [("cat", {"point": NOSE})]),
        ({"x.csv": "image,label,x1,y1,x2,y2\na.png,cat,1,1,9,9"}, [("cat", {})]),
        ({"x.csv": "image,label,x,y,w,h\na.png,cat,1,1,9,9"}, [("cat", {})]),
    ],
)
def test_each_format_gives_the_same_points(tmp_path, files, wanted):
    assert objects_in(tmp_path, files) == wanted


def test_another_task_can_be_asked_for(tmp_path):
    faulty = {"x.json": coco({"bbox": [1, 1, 30, 30], "keypoints": [1, 2, 3, 4, 5]})}
    assert objects_in(tmp_path / "a", faulty, task="objects") == [("cat", {})]
    assert "5 values for 2 points" in found_in(tmp_path / "a")[0].reason

    files = {
        "instances_train.json": coco({"bbox": [1, 1, 30, 30]}),
        "person_keypoints_train.json": coco({"keypoints": [*NOSE, *TAIL]}),
    }
    assert objects_in(tmp_path / "b", files) == [("cat", {})]
    assert objects_in(tmp_path / "b", files, task="keypoints") == [("cat", BOTH)]

    write(tmp_path / "c", {"a.png": "", "x.csv": "image,label,pos_x,pos_y\na.png,cat,500,600"})
    assert listed(tmp_path / "c", task="classification") == {"a.png": "cat"}


def test_what_cannot_be_read_says_why(tmp_path):
    shapes = labelme(("cat", None, *BOX), ("cat", None, *BOX), ("nose", None, [8, 6]))
    assert (
        "lies in several boxes" in found_in(write(tmp_path / "a", shapes | {"a.png": ""}))[0].reason
    )
    write(tmp_path / "b", {"a.png": "", "x.csv": f"{DLC}a.png,8,six,,"})
    assert 'x.csv:4: the y of "nose" is "six"' in found_in(tmp_path / "b")[0].reason
    write(tmp_path / "c", {"a.png": "", "a.txt": YOLO, "data.yaml": "names: [a]\nkpt_shape: 17"})
    with pytest.raises(InputError, match="kpt_shape is 17"):
        listed(tmp_path / "c")
    corners = {"a.png": "", "x.csv": "image,label,x0,y0,x1,y1\na.png,cat,8.5,6,24,18"}
    with pytest.raises(InputError, match="has no column for xmax"):
        listed(write(tmp_path / "d", corners))
    assert objects_in(tmp_path / "d", {}, task="keypoints") == [("cat", {"0": NOSE, "1": TAIL})]


def test_a_table_can_place_points_on_the_frames_of_a_video(tmp_path):
    video(tmp_path / "v.mp4", [photo(i, (32, 32)) for i in range(4)])
    put(tmp_path / "x.csv", "video,frame,nose_x,nose_y\nv.mp4,1,8,6\nv.mp4,3,9,7")
    assert [box[0][1:3] for box in listed(tmp_path).values()] == [(8, 6), (9, 7)]
