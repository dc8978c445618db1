"""Takes the AUX trace out of a recording, and knows the bytes that lab/aux_pmu emits."""
import re
import struct
from dataclasses import dataclass

from support.parsed import AUXTRACE, Parsed

AUX, ITRACE_START, AUXTRACE_INFO, INDEX_FEATURE = 11, 12, 70, 18
TRUNCATED, PARTIAL, COLLISION = 1, 4, 8


def known_bytes(ring, count):
    """The first bytes that the stand-in emits into its ring of that number."""
    words = [(at + 1 + (ring << 26)) * 2654435761 % 2 ** 32 for at in range(count // 4 + 1)]
    return struct.pack(f"<{len(words)}I", *words)[:count]


@dataclass
class Piece:
    offset: int
    ring: int
    cpu: int
    data: bytes  # with up to 7 bytes of padding


def pieces(parsed: Parsed):
    """They must all be in a file's index."""
    records = parsed.of_kind(AUXTRACE)
    if records and not parsed.is_pipe:
        places = [number for record in records for number in (record.offset, 48)]
        assert parsed.features[INDEX_FEATURE] == struct.pack(
            f"{parsed.order}{len(places) + 1}Q", len(records), *places)
    found = []
    for record in records:
        size, offset, _, ring, _, cpu = parsed.unpack("QQQIii", record.body)
        assert size % 8 == 0
        found.append(Piece(offset, ring, cpu, record.body[40:]))
    return found


def whole_trace(found, ring, size):
    """Joins a ring's pieces, which must follow each other and end after `size` bytes."""
    own, trace = [piece for piece in found if piece.ring == ring], b""
    for piece, end in zip(own, [piece.offset for piece in own[1:]] + [size]):
        padding = piece.data[end - piece.offset:]
        assert piece.offset == len(trace) and len(padding) < 8 and not any(padding)
        trace += piece.data[:end - piece.offset]
    return trace


def info_of(dump):
    """The lines of AUXTRACE_INFO in what `perf report -D` prints."""
    return re.search(r"PERF_RECORD_AUXTRACE_INFO.*\n([ \t].*\n)*", dump)[0]
