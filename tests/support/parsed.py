"""Takes a perf.data apart, in file or pipe form. It shares no code with kvmscope."""
import struct
from collections import Counter
from dataclasses import dataclass

from support.recording import ATTR, FEATURE, TRACING_DATA

BUILD_ID, ID_INDEX, AUXTRACE, EVENT_UPDATE, TIME_CONV, FINISHED_INIT = 67, 69, 71, 78, 79, 82


@dataclass
class Record:
    kind: int
    misc: int
    body: bytes  # with its payload
    offset: int


class Parsed:
    def __init__(self, raw):
        self.raw, self.order = raw, "<" if raw[:8] == b"PERFILE2" else ">"
        self.is_pipe = self.unpack("Q", raw, 8) == (16,)
        start, size = (16, len(raw) - 16) if self.is_pipe else self.unpack("QQ", raw, 40)
        self.records = list(self._walk(start, start + size))
        self.features = {} if self.is_pipe else dict(self._features(start + size))

    def unpack(self, layout, data, offset=0):
        return struct.unpack_from(self.order + layout, data, offset)

    def _walk(self, at, end):
        while at < end:
            kind, misc, size = self.unpack("IHH", self.raw, at)
            if kind in (TRACING_DATA, AUXTRACE):
                size += self.unpack("Q" if kind == AUXTRACE else "I", self.raw, at + 8)[0]
            assert 8 <= size <= end - at
            yield Record(kind, misc, self.raw[at + 8:at + size], at)
            at += size

    def _features(self, table):
        words = self.unpack("4Q", self.raw, 72)
        for slot, feature in enumerate(n for n in range(256) if words[n // 64] >> n % 64 & 1):
            offset, size = self.unpack("QQ", self.raw, table + 16 * slot)
            yield feature, self.raw[offset:offset + size]

    def of_kind(self, kind):
        return [record for record in self.records if record.kind == kind]

    def content(self):
        """The records that both forms have."""
        return [(record.kind, record.misc, record.body) for record in self.records
                if record.kind not in (ATTR, FEATURE, TRACING_DATA)]

    def counts(self):
        return Counter(record.kind for record in self.records)

    def build_ids(self):
        """(machine pid, path): (hex id, the record's index), of each BUILD_ID record."""
        found = {}
        for index, record in enumerate(self.records):
            if record.kind == BUILD_ID:
                pid, digits, size = self.unpack("i20sB", record.body)
                key = pid, record.body[28:].split(b"\0")[0].decode()
                assert key not in found
                found[key] = digits[:size].hex(), index
        return found
