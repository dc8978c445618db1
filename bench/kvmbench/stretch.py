"""Makes a long recording from a short real one, by repeating its samples at later times."""
import struct
from pathlib import Path
from typing import Iterator, List, Tuple

SAMPLE, FINISHED_ROUND, SAMPLE_TIME_FEATURE = 9, 68, 21
FIELDS_BEFORE_TIME = 1 << 16 | 1 | 2  # identifier, ip, tid
GAP_NS = 1000


def _records(data: bytes) -> Iterator[Tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from("<I2xH", data, at)
        yield kind, data[at:at + size]
        at += size


def _moved_features(raw: bytes, end: int, added: int, last_ns: int) -> bytearray:
    features = bytearray(raw[end:])
    present = [bit for bit in range(256) if raw[72 + bit // 8] >> bit % 8 & 1]
    for slot, feature in enumerate(present):
        (offset,) = struct.unpack_from("<Q", features, 16 * slot)
        struct.pack_into("<Q", features, 16 * slot, offset + added)
        if feature == SAMPLE_TIME_FEATURE:
            struct.pack_into("<Q", features, offset - end + 8, last_ns)
    return features


def stretch(source: Path, target: Path, copies: int) -> None:
    """`source` is a plain little-endian file whose events all keep their time in one place."""
    raw = source.read_bytes()
    attrs, _, start, size = struct.unpack_from("<4Q", raw, 24)
    (sample_type,) = struct.unpack_from("<Q", raw, attrs + 24)
    time_word = 1 + bin(sample_type & FIELDS_BEFORE_TIME).count("1")

    repeated = bytearray()
    time_words: List[int] = []
    for kind, record in _records(raw[start:start + size]):
        if kind == SAMPLE:
            time_words.append(len(repeated) // 8 + time_word)
        if kind in (SAMPLE, FINISHED_ROUND):
            repeated += record
    words = memoryview(repeated).cast("Q")
    times = [words[at] for at in time_words]
    step_ns, added = max(times) - min(times) + GAP_NS, len(repeated) * (copies - 1)

    with open(target, "wb") as out:
        out.write(raw[:48] + struct.pack("<Q", size + added) + raw[56:start + size])
        for _ in range(copies - 1):
            for at in time_words:
                words[at] += step_ns
            out.write(repeated)
        out.write(_moved_features(raw, start + size, added, max(times) + step_ns * (copies - 1)))
