"""Generates the recordings of a large host. They are seeded, and never repeat themselves."""
import ctypes
import heapq
import os
import random
import struct
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Tuple

from support import recording as writer

CPUS, VMS, VCPUS_PER_VM = 256, 1000, 4
VCPUS = VMS * VCPUS_PER_VM
ADDRESSES, FUNCTIONS, FUNCTION_BYTES = 100_000, 50_000, 0x100
# The guests run without KASLR, since only then is one file of symbols right for all of them.
HOST_TEXT, GUEST_TEXT = 0xffffffff9a000000, 0xffffffff81000000
TEXT_BYTES = (FUNCTIONS + 2) * FUNCTION_BYTES
RECORDS_PER_ROUND = 50_000
SVM_EXITS = [0x60] * 8 + [0x7c] * 6 + [0x400] * 3 + [0x78] * 3 + [0x7b, 0x72, 0x64, 0x77]
COMPRESSED_RECORD, COMPRESSED_FEATURE, MAX_BODY_BYTES, RING_BYTES = 81, 27, 65000, 4 << 20

# Gets a vCPU, its CPU and the time. Returns the records of one turn there, and when that ends.
Turn = Callable[[int, int, int], Tuple[List[bytes], int]]


def _pid(vcpu: int) -> int:
    return 10_000 + vcpu // VCPUS_PER_VM * 16


def _tid(vcpu: int) -> int:
    return _pid(vcpu) + 4 + vcpu % VCPUS_PER_VM


def _id(event: writer.Event, cpu: int) -> int:
    return int(event.id if cpu == 0 else 1000 + (event.id - 100) * CPUS + cpu)


def _rounds(turn: Turn, count: int, rng: random.Random) -> Iterator[bytes]:
    """Whichever CPU is free first runs a vCPU that waits, so vCPUs keep moving between CPUs."""
    running = [(1_000_000_000 + cpu, cpu, cpu) for cpu in range(CPUS)]
    waiting = list(range(CPUS, VCPUS))
    while count > 0:
        rings: List[List[bytes]] = [[] for _ in range(CPUS)]
        goal = count - min(count, RECORDS_PER_ROUND)
        while count > goal:
            now, cpu, previous = running[0]
            at = rng.randrange(len(waiting))
            vcpu, waiting[at] = waiting[at], previous
            records, end = turn(vcpu, cpu, now)
            heapq.heapreplace(running, (end, cpu, vcpu))
            rings[cpu] += records
            count -= len(records)
        yield b"".join(b"".join(ring) for ring in rings)


def _compress(data: bytes) -> bytes:
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_compress.restype = ctypes.c_size_t
    out = ctypes.create_string_buffer(len(data) + 65536)
    size = zstd.ZSTD_compress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)), 1)
    frame = ctypes.string_at(out, size)
    bodies = [frame[at:at + MAX_BODY_BYTES] for at in range(0, size, MAX_BODY_BYTES)]
    return b"".join(struct.pack("<IHH", COMPRESSED_RECORD, 0, 8 + len(body)) + body
                    for body in bodies)


def _save(path: Path, rec: writer.Recording, rounds: Iterator[bytes], compressed: bool) -> None:
    """As Recording.save() does, but streamed, and with an id for each event on each CPU."""
    for vcpu in range(VCPUS):
        if vcpu % VCPUS_PER_VM == 0:
            rec.comm(_pid(vcpu), _pid(vcpu), "qemu-system-x86")
        rec.comm(_pid(vcpu), _tid(vcpu), f"CPU {vcpu % VCPUS_PER_VM}/KVM")
    rec.features[7] = struct.pack("<II", CPUS, CPUS)
    if compressed:
        rec.features[COMPRESSED_FEATURE] = struct.pack("<5I", 0, 1, 1, 8, RING_BYTES)
    features: Dict[int, bytes] = rec.all_features()
    ids = b"".join(struct.pack("<Q", _id(e, cpu)) for e in rec.events for cpu in range(CPUS))
    attrs = b"".join(rec.attr(event) + struct.pack("<QQ", 104 + 8 * CPUS * at, 8 * CPUS)
                     for at, event in enumerate(rec.events))
    with open(path, "wb") as out:
        start = out.write(bytes(104) + ids + attrs)
        out.write(b"".join(rec.records))
        for data in rounds:
            out.write((_compress(data) if compressed else data) + rec.record(writer.FINISHED_ROUND))
        end = out.tell()
        at = end + 16 * len(features)
        for content in features.values():
            out.write(struct.pack("<QQ", at, len(content)))
            at += len(content)
        out.write(b"".join(features.values()))
        out.seek(0)
        out.write(b"PERFILE2" + struct.pack("<9Q", 104, 144, 104 + len(ids), len(attrs), start,
                                            end - start, 0, 0, sum(1 << bit for bit in features)))


def exits(path: Path, count: int, compressed: bool = False) -> None:
    rng, rec = random.Random(1), writer.X86Exits()
    entry = struct.Struct("<IHHQQiiQQQI HBBi IQ").pack
    leave = struct.Struct("<IHHQQiiQQQI HBBi IQIQQ4x").pack

    def turn(vcpu: int, cpu: int, now: int) -> Tuple[List[bytes], int]:
        pid, tid, records = _pid(vcpu), _tid(vcpu), []
        entry_id, exit_id = _id(rec.entry, cpu), _id(rec.exit, cpu)
        for _ in range(rng.randrange(4, 28)):
            now += int(rng.lognormvariate(7.5, 0.8))
            records.append(entry(writer.SAMPLE, writer.KERNEL, 80, entry_id, HOST_TEXT, pid, tid,
                                 now, cpu, 1, 20, rec.entry.config, 0, 0, tid,
                                 vcpu % VCPUS_PER_VM, GUEST_TEXT))
            now += rng.randrange(2000, 60_000)
            records.append(leave(writer.SAMPLE, writer.KERNEL, 104, exit_id, HOST_TEXT, pid, tid,
                                 now, cpu, 1, 44, rec.exit.config, 0, 0, tid,
                                 rng.choice(SVM_EXITS), GUEST_TEXT, rec.SVM, 0, 0))
        return records, now

    _save(path, rec, _rounds(turn, count, rng), compressed)


def _profile_recording(extra: int) -> Tuple[writer.Recording, writer.Event]:
    rec = writer.Recording()
    event = rec.event(extra=extra)
    rec.kernel(-1, HOST_TEXT, TEXT_BYTES)
    rec.kernel(0, GUEST_TEXT, TEXT_BYTES)
    return rec, event


def _code(rng: random.Random, text: int, count: int) -> List[int]:
    offsets = rng.sample(range(FUNCTIONS * FUNCTION_BYTES), count)
    return [text + FUNCTION_BYTES + offset for offset in offsets]


def profile(path: Path, count: int, compressed: bool = False) -> None:
    """Each VM has its own share of the addresses. One sample in eight is the host's."""
    rng, (rec, event) = random.Random(2), _profile_recording(0)
    guest, host = _code(rng, GUEST_TEXT, ADDRESSES), _code(rng, HOST_TEXT, 16)
    sample = struct.Struct("<IHHQQiiQQQ").pack
    share = ADDRESSES // VMS

    def turn(vcpu: int, cpu: int, now: int) -> Tuple[List[bytes], int]:
        pid, tid, first, records = _pid(vcpu), _tid(vcpu), vcpu // VCPUS_PER_VM * share, []
        for _ in range(rng.randrange(4, 28)):
            now += 250_000 + rng.randrange(500)
            mode, ip = ((writer.KERNEL, rng.choice(host)) if rng.random() < 0.125 else
                        (writer.GUEST_KERNEL, guest[first + int(share * rng.random() ** 3)]))
            records.append(sample(writer.SAMPLE, mode, 56, _id(event, cpu), ip, pid, tid, now, cpu,
                                  250_000))
        return records, now

    _save(path, rec, _rounds(turn, count, rng), compressed)


def stacks(path: Path, count: int) -> None:
    """The host's, since perf drops a guest's: 20,000 paths through a call tree, 8 to 24 deep."""
    rng, (rec, event) = random.Random(3), _profile_recording(writer.CALLCHAIN)
    code = _code(rng, HOST_TEXT, ADDRESSES)
    paths = [code[:8]]
    while len(paths) < 20_000:
        callers = rng.choice(paths)[:rng.randrange(7, 21)]
        paths.append(callers + rng.sample(code, rng.randrange(1, 5)))
    chains = [struct.pack(f"<Qq{len(calls)}Q", len(calls) + 1, -128, *reversed(calls))
              for calls in paths]
    sample = struct.Struct("<IHHQQiiQQQ").pack

    def turn(vcpu: int, cpu: int, now: int) -> Tuple[List[bytes], int]:
        records = []
        for _ in range(rng.randrange(4, 28)):
            now += 250_000 + rng.randrange(500)
            at = int(len(paths) * rng.random() ** 3)
            records.append(sample(writer.SAMPLE, writer.KERNEL, 56 + len(chains[at]),
                                  _id(event, cpu), paths[at][-1], _pid(vcpu), _tid(vcpu), now, cpu,
                                  250_000) + chains[at])
        return records, now

    _save(path, rec, _rounds(turn, count, rng), False)


def kallsyms(path: Path, text: int) -> None:
    path.write_text(writer.kallsyms(text, [f"function_{n}" for n in range(FUNCTIONS)], TEXT_BYTES))


def guestmount(folder: Path, count: int) -> None:
    """So many guests' kallsyms, all of one kernel, and a perf.data with a sample of each guest."""
    rec = writer.Recording()
    event = rec.event()
    folder.mkdir()
    kallsyms(folder / "kallsyms", GUEST_TEXT)
    for pid in map(_pid, range(0, count * VCPUS_PER_VM, VCPUS_PER_VM)):
        (folder / f"{pid}/proc").mkdir(parents=True)
        os.link(folder / "kallsyms", folder / f"{pid}/proc/kallsyms")
        rec.kernel(pid, GUEST_TEXT, TEXT_BYTES)
        rec.sample(event, pid, pid, ip=GUEST_TEXT + FUNCTION_BYTES, mode=writer.GUEST_KERNEL)
    rec.save(folder, "perf.data")
