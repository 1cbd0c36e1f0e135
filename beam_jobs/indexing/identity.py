"""What an example's identity and time are: from the spec, else from what its source says."""

import datetime
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from shardline.beam_jobs.sources.discovery.splits import split_named
from shardline.beam_jobs.sources.interface import LabelError
from shardline.beam_jobs.sources.parsing import label_text
from shardline.imaging import videos
from shardline.splitting import exports
from shardline.text import fold

_VIDEO = re.compile(
    r"(.+?[._](?:mp4|mov|avi|mkv|webm|m4v|mpe?g|wmv))[-_#]|(.+?)[-_]frame[-_]?\d+", re.I
)
_GENERIC_FOLDERS = {"images", "jpegimages", "img", "imgs", "frames", ".."}
_PEOPLE = "subject|subj|sub|patient|person|participant|volunteer|user|speaker|signer|case|scene"
_VIDEOS = "video|vid|clip|sequence|seq"
_PERSON_FOLDER = re.compile(rf"(?:{_PEOPLE})[ _.#-]*(?:id|no)?[ _.#-]*\d+[a-z]?", re.I)
_VIDEO_FOLDER = re.compile(rf"(?:{_VIDEOS})[ _.#-]*\d+[a-z]?", re.I)
# Who is in a video, by its name: person01_boxing, and the groups of UCF101 and the people of NTU.
_IN_VIDEO_NAME = re.compile(
    rf"(?<![a-z])((?:{_PEOPLE}|actor)[ _.#-]*(?:id|no)?[ _.#-]*\d+)"
    r"|^(v_[a-z]+_g\d+)_c\d+\.|^s\d{3}c\d{3}(p\d{3})r\d{3}a\d{3}",
    re.I,
)


def is_identity_folder(name: str) -> bool:
    """Whether a folder's name says who or what it shows: `Subject 3`, `patient7`, `clip_02`."""
    return is_person_folder(name) or bool(_VIDEO_FOLDER.fullmatch(name))


def is_person_folder(name: str) -> bool:
    return bool(_PERSON_FOLDER.fullmatch(name))


def is_generic(folder: str) -> bool:
    """Whether a folder's name says only what kind of files it holds."""
    return folder.lower() in _GENERIC_FOLDERS


def from_name(name: str) -> str | None:
    """The video that a frame's name gives, or the photo that a Roboflow export copied."""
    match = _VIDEO.match(name.rpartition("/")[2])
    return fold(match[match.lastindex or 0]) if match else exports.original(name)


def from_video_name(file: str) -> str | None:
    """The person or group that a video's own name gives, if it has more to say than that."""
    match = _IN_VIDEO_NAME.search(file)
    is_wider = match and match[0] != file.rpartition(".")[0]
    return match[match.lastindex or 0] if match and is_wider else None


def of_files(names: Sequence[str]) -> list[str | None]:
    """For the rule `file`. The file of a frame is its video, and an image is left on its own."""
    return [None if n is None else fold(video) for video, n in map(videos.split_name, names)]


def from_rule(rule: str, name: str, columns: Mapping[str, Any] | None) -> str:
    """The identity by a column, `folder`, or a regular expression. P07 and p07 are one person."""
    if rule == "folder" and _column(rule, columns) is None:
        # The name alone, because train/ann and test/ann are the same Ann.
        folders = (part for part in name.split("/")[-2::-1] if not split_named(part))
        if folder := next((f for f in folders if not is_generic(f)), None):
            return fold(folder)
        raise LabelError("it is in no folder that could be its identity. Move it into one.")
    return fold(_value("identity", rule, name, columns))


def time_from_rule(rule: str, name: str, columns: Mapping[str, Any] | None) -> float:
    """The time as a number that sorts rightly: a number as it is, a date in seconds."""
    text = _value("time", rule, name, columns)
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text)
    # Year first is the only order that cannot be misread.
    if match := re.fullmatch(r"(\d{4})[-/._:](\d\d?)(?:[-/._:](\d\d?))?([T _].+)?", text):
        year, month, day, clock = match.groups()
        text = f"{year}-{month:0>2}-{day or 1:0>2}{clock or ''}"
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise LabelError(f'its time is "{text}". Write it as a number or as 2024-01-31.') from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _column(rule: str, columns: Mapping[str, Any] | None) -> str | None:
    return next((key for key in columns or () if fold(str(key)) == fold(rule)), None)


def _value(what: str, rule: str, name: str, columns: Mapping[str, Any] | None) -> str:
    if columns and (key := _column(rule, columns)) is not None:
        if text := label_text(columns[key]):
            return text
        raise LabelError(f'its {what}, "{key}", is empty. Fill it in.')
    if re.fullmatch(r"[\w ]+", rule):
        raise LabelError(
            f'it has no column "{rule}" to give its {what}. Name one that the source has, or give '
            "a regular expression on the path."
        )
    if match := _compiled(rule).search(name) or _compiled(rule).search(videos.split_name(name)[0]):
        return "-".join(filter(None, match.groups())) or match[0]
    raise LabelError(f"the {what} expression {rule} does not match {name}. Fix either one.")


_compiled = functools.cache(re.compile)
