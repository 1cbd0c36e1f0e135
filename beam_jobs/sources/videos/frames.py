"""An example that refers to a video becomes an example for each of its frames."""

import bisect
import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shardline.beam_jobs.indexing.references import Spool
from shardline.beam_jobs.sources.annotations.gathering.merging import merged
from shardline.beam_jobs.sources.interface import Example, Item, Listing, Reader, Replay, cut_after
from shardline.config.spec import Data
from shardline.fileformats import rejects
from shardline.imaging import images, videos
from shardline.imaging.videos import Frame, Span
from shardline.runtime import hashing

# One worker's piece has about this many bytes of short videos, or ends with a longer one.
_BYTES_PER_PIECE = 2 << 20


def expanded(listing: Listing, data: Data) -> Listing:
    """The same listing with frames in place of videos. Each video goes to one reader."""
    taking = _Taking(data.fps, "png" if data.encoding in ("png", "raw") else "jpeg")
    readers, of_videos = list[Reader](), list[Example]()
    for reader in listing.readers:
        if not isinstance(reader, Replay):
            readers.append(functools.partial(taking.read, reader))
            continue
        of_videos += (one for one in reader.items if isinstance(one, Example) and _is_video(one))
        if others := [item for item in reader.items if not _is_video(item)]:
            readers.append(Replay(others))
    readers += (functools.partial(taking.read, Replay(piece)) for piece in _pieces(of_videos))
    lasting = listing.lasting or all(isinstance(reader, Replay) for reader in listing.readers)
    return dataclasses.replace(listing, readers=readers, lasting=lasting)


def _is_video(item: Item) -> bool:
    return isinstance(item, Example) and videos.is_video(item.image.path)


def _by_video(examples: Iterable[Example]) -> Iterable[list[Example]]:
    same = defaultdict(list)
    for example in examples:
        same[example.name, example.image].append(example)
    return same.values()


def _pieces(examples: Sequence[Example]) -> Iterator[list[Example]]:
    def is_last(same: list[Example]) -> bool:
        return hashing.of_text(same[0].name) % _BYTES_PER_PIECE < same[0].image.length

    in_order = _by_video(sorted(examples, key=lambda example: example.name))
    return ([one for same in piece for one in same] for piece in cut_after(in_order, is_last))


@dataclass(frozen=True)
class _Taking:
    fps: float | None
    """None takes every labelled frame, and `DEFAULT_FPS` of a clip that is labelled as a whole."""
    kind: str

    def read(self, reader: Reader, spool: Spool) -> Iterator[Item]:
        waiting = []
        for item in reader(spool):
            if isinstance(item, Example) and _is_video(item):
                waiting.append(item)
            else:
                yield item
        for same in _by_video(waiting):
            try:
                yield from list(self._of_video(same, spool))  # Damage rejects all of its frames.
            except videos.VideoError as error:
                yield rejects.rejected(same[0].name, "unreadable video", str(error))

    def _of_video(self, same: Sequence[Example], spool: Spool) -> Iterator[Item]:
        name, single, clips = same[0].name, defaultdict[int, list[Example]](list), list[Example]()
        for example in same:
            (single[example.part] if isinstance(example.part, int) else clips).append(example)
        if any(clip.boxes or clip.mask for clip in clips):
            reason = "Its shapes are on no particular frame. Give each a frame's number, from 0."
            yield rejects.rejected(name, "no frame", reason)
            return
        # Each span has its own pace, so that a short one still gives its first frame.
        spans = {span: videos.Pace(self.fps or videos.DEFAULT_FPS) for span in map(_span, clips)}
        numbers, pace = sorted(single), self.fps and videos.Pace(self.fps)
        reached, taken = -1, set[Span]()
        for frame in videos.every_frame(same[0].image.path):
            reached = frame.number
            due = {s for s, own in spans.items() if s.has(frame) and own.is_due(frame.seconds)}
            labelled = [clip for clip in clips if _span(clip) in due] if due else []
            taken |= due
            if frame.number in single and (not pace or pace.is_due(frame.seconds)):
                labelled += single[frame.number]
            if labelled:
                yield from self._of_frame(labelled, frame, spool)
            if not clips and frame.number >= numbers[-1]:
                break
        for number in numbers[bisect.bisect(numbers, reached) :]:
            reason = f"The video's last frame is {reached}, counted from 0. Check the labels."
            yield rejects.rejected(videos.frame_name(name, number), "label without image", reason)
        for span in (span for span in spans if span not in taken):
            reason = (
                f"It has no frame from {span}. Fix that or, if the clip is already cut, give the "
                "columns of its start and end to --ignore-columns."
            )
            yield rejects.rejected(name, "label without image", reason)

    def _of_frame(self, labelled: list[Example], frame: Frame, spool: Spool) -> Iterable[Item]:
        image = spool.add(images.encode(frame.upright(), self.kind))
        moment = {"frame": frame.number, "seconds": round(frame.seconds, 3)}
        examples = [
            dataclasses.replace(
                example,
                name=videos.frame_name(example.name, frame.number),
                image=image,
                part=None,
                identity=example.identity or example.name,
                columns={**moment, **(example.columns or {})},
                metadata=json.dumps(moment | json.loads(example.metadata or "{}"), sort_keys=True),
            )
            for example in labelled
        ]
        return merged(examples) if len(examples) > 1 else examples


def _span(clip: Example) -> Span:
    return clip.part if isinstance(clip.part, Span) else Span()
