"""Writes perf.data files. It shares no code with kvmscope, so each checks the other."""
import os
import struct
from dataclasses import dataclass, field

MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2, LOST_SAMPLES = 1, 2, 3, 4, 7, 9, 10, 13
SWITCH_CPU_WIDE, KSYMBOL = 15, 17
ATTR, TRACING_DATA, FINISHED_ROUND, ID_INDEX, EVENT_UPDATE, FEATURE = 64, 66, 68, 69, 78, 80
KERNEL, USER, HYPERVISOR, GUEST_KERNEL, GUEST_USER = 1, 2, 3, 4, 5

IP, TID, TIME, CALLCHAIN, CPU, PERIOD, RAW, IDENTIFIER = 1, 2, 4, 32, 128, 256, 1024, 1 << 16
READ, BRANCH_STACK, STACK_DUMP = 16, 1 << 11, 3 << 12
SAMPLE_ID_ALL = 18
C_TYPES = {"B": "u8", "H": "u16", "I": "unsigned int", "Q": "u64", "i": "int", "q": "long"}
HEADER_PAGE = (b"\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
               b"\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
               b"\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
               b"\tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n")
HEADER_EVENT = b"\ttype_len    :    5 bits\n\ttime_delta  :   27 bits\n"


def padded(data, unit=8):
    return data + bytes(-len(data) % unit)


def c_string(text):
    return padded((text if isinstance(text, bytes) else text.encode()) + b"\0")


@dataclass
class Event:
    name: str
    id: int
    type: int
    config: int
    sample_type: int
    fields: dict = field(default_factory=dict)  # name: its code for the struct module
    print_format: str = '""'
    read_format: int = 4
    flags: tuple = ()  # bits of the attr, beside sample_id_all
    user_registers: int = 0  # the mask of those in a stack dump

    def format_text(self):
        lines, offset = [], 0
        for name, code in {"common_type": "H", "common_flags": "B", "common_preempt_count": "B",
                           "common_pid": "i", **self.fields}.items():
            size = struct.calcsize("<" + code)
            declared = f"char {name}[{size}]" if code[-1] == "s" else f"{C_TYPES[code]} {name}"
            lines.append(f"\tfield:{declared};\toffset:{offset};\tsize:{size};"
                         f"\tsigned:{int(code in 'iq')};\n" + "\n" * (name == "common_pid"))
            offset += size
        return (f"name: {self.name.split(':')[1]}\nID: {self.config}\nformat:\n{''.join(lines)}\n"
                f"print fmt: {self.print_format}\n").encode()


class Recording:
    def __init__(self, arch="x86_64", big_endian=False, here=False):
        """With `here`, it was made on the machine that runs the test."""
        host, release = os.uname()[1:3] if here else ("elsewhere", "6.12.0")
        self.order = ">" if big_endian else "<"
        self.events, self.records = [], []
        self.stamp = None  # the event whose id other records carry, if not the first
        self.features = {3: self.string(host), 4: self.string(release),
                         6: self.string(arch), 7: self.pack("II", 4, 4),
                         9: self.string("AuthenticAMD,23,1,2")}

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def string(self, text):
        data = padded(c_string(text), 64)
        return self.pack("I", len(data)) + data

    def event(self, name="cpu-clock", kind=1, config=0, extra=0, **more):
        sample_type = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | extra
        self.events.append(Event(name, 100 + len(self.events), kind, config, sample_type, **more))
        return self.events[-1]

    def tracepoint(self, name, fields, print_format='""', extra=0):
        return self.event(name, 2, 500 + len(self.events), RAW | extra, fields=fields,
                          print_format=print_format)

    def record(self, kind, body=b"", misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def add(self, kind, body=b"", misc=0):
        self.records.append(self.record(kind, body, misc))

    def add_stamped(self, kind, body, misc=0, time=0, pid=0, tid=0, cpu=0):
        """A kernel record that is no sample."""
        event = self.stamp or self.events[0]
        self.add(kind, body + self.pack("iiQIIQ", pid, tid, time, cpu, 0, event.id), misc)

    def sample(self, event, time, pid, tid=None, cpu=0, ip=0, mode=KERNEL, period=1, chain=(),
               counters=(), rest=b"", **values):
        body = self.pack("QQiiQIIQ", event.id, ip, pid, tid or pid, time, cpu, 0, period)
        body += self.pack(f"{len(counters)}Q", *counters)
        if event.sample_type & CALLCHAIN:
            body += self.pack(f"{len(chain) + 1}Q", len(chain), *chain)
        if event.sample_type & RAW:
            raw = self.pack("HBBi", event.config, 0, 0, tid or pid) + b"".join(
                self.pack(code, values.pop(name, b"" if code[-1] == "s" else 0))
                for name, code in event.fields.items())
            raw += bytes(-(len(raw) + 4) % 8)
            body += self.pack("I", len(raw)) + raw
        assert not values, values
        self.add(SAMPLE, body + rest, mode)

    def stack_dump(self, registers, words, abi=2):
        """The last fields of a sample with STACK_DUMP."""
        stack = struct.pack(f"<{len(words)}Q", *words)
        return (self.pack(f"{len(registers) + 2}Q", abi, *registers, len(stack) + 64)
                + stack + bytes(64) + self.pack("Q", len(stack)))

    def comm(self, pid, tid, name, time=0, misc=0):
        self.add_stamped(COMM, self.pack("ii", pid, tid) + c_string(name), misc, time, pid, tid)

    def fork(self, pid, tid, parent, time):
        self.add_stamped(FORK, self.pack("iiiiQ", pid, parent, tid, parent, time), 0, time)

    def mmap(self, pid, start, size, path, offset=0, mode=USER, time=0):
        self.add_stamped(MMAP, self.pack("iiQQQ", pid, max(pid, 0), start, size, offset)
                         + c_string(path), mode, time)

    def mmap2(self, pid, start, size, path, offset=0, mode=USER, time=0, build_id=b""):
        body = self.pack("iiQQQB3x20sII", pid, max(pid, 0), start, size, offset, len(build_id),
                         build_id, 5, 2)
        self.add_stamped(MMAP2, body + c_string(path), mode | bool(build_id) << 14, time)

    def end_task(self, pid, tid, time):
        self.add_stamped(EXIT, self.pack("iiiiQ", pid, pid, tid, tid, time), 0, time)

    def kernel(self, pid, text, size, time=0):
        """The kernel of the host (-1), of the default guest (0), or of a VM; timed if from RAM."""
        name = {-1: "kernel.kallsyms", 0: "guest.kernel.kallsyms"}.get(
            pid, f"guest.kernel.kallsyms.{pid}")
        self.mmap(pid, text, size, f"[{name}]_text", text, KERNEL if pid < 0 else GUEST_KERNEL,
                  time)

    def build_id(self, pid, path, build_id, mode):
        entry = self.pack("i20sB3x", pid, build_id, len(build_id)) + c_string(path)
        self.features[2] = self.features.get(2, b"") + self.record(0, entry, mode | 1 << 15)

    def lost(self, count, time, cpu=0):
        self.add_stamped(LOST, self.pack("QQ", self.events[0].id, count), time=time, cpu=cpu)

    def chunk(self, kind, layout="", *values, time=0):
        """One of kvmscope's own records; see docs/format.md."""
        head = self.pack("QQ4sHHQ", 240, self.events[0].id, b"KVMS", kind, 0, time)
        self.add(EVENT_UPDATE, padded(head + self.pack(layout, *values)))

    def round(self):
        self.add(FINISHED_ROUND)

    def attr(self, event):
        flags = bytearray(8)
        for bit in SAMPLE_ID_ALL, *event.flags:
            flags[bit // 8] |= 1 << (7 - bit % 8 if self.order == ">" else bit % 8)
        head = self.pack("IIQQQQ", event.type, 128, event.config, 1, event.sample_type,
                         event.read_format)
        return ((head + flags).ljust(80, b"\0")
                + self.pack("Q", event.user_registers)).ljust(128, b"\0")

    def all_features(self):
        features = {**self.features, 12: self.pack("II", len(self.events), 128) + b"".join(
            self.attr(event) + self.pack("I", 1) + self.string(event.name)
            + self.pack("Q", event.id) for event in self.events)}
        tracepoints = [event for event in self.events if event.type == 2]
        if tracepoints:
            data = b"\x17\x08Dtracing0.6\0" + self.pack("BBI", self.order == ">", 8, 4096)
            for name, text in (b"header_page", HEADER_PAGE), (b"header_event", HEADER_EVENT):
                data += name + b"\0" + self.pack("Q", len(text)) + text
            data += self.pack("II", 0, len(tracepoints))
            for event in tracepoints:
                text = event.format_text()
                data += event.name.split(":")[0].encode() + b"\0"
                data += self.pack("IQ", 1, len(text)) + text
            features[1] = data + bytes(16)
        return dict(sorted(features.items()))

    def as_file(self):
        data, features = b"".join(self.records), self.all_features()
        ids = b"".join(self.pack("Q", event.id) for event in self.events)
        attrs = b"".join(self.attr(event) + self.pack("QQ", 104 + 8 * at, 8)
                         for at, event in enumerate(self.events))
        start = 104 + len(ids) + len(attrs)
        table, at = b"", start + len(data) + 16 * len(features)
        for content in features.values():
            table += self.pack("QQ", at, len(content))
            at += len(content)
        bits = sum(1 << feature for feature in features)
        head = self.pack("13Q", 0x32454c4946524550, 104, 144, 104 + len(ids), len(attrs), start,
                         len(data), 0, 0, *(bits >> 64 * word & 2**64 - 1 for word in range(4)))
        return head + ids + attrs + data + table + b"".join(features.values())

    def as_pipe(self):
        features = self.all_features()
        tracing = padded(features.pop(1, b""))
        parts = [self.pack("QQ", 0x32454c4946524550, 16)]
        parts += [self.record(ATTR, self.attr(e) + self.pack("Q", e.id)) for e in self.events]
        parts += [self.record(FEATURE, self.pack("Q", feature) + padded(content))
                  for feature, content in features.items()]
        if tracing:
            parts.append(self.record(TRACING_DATA, self.pack("II", len(tracing), 0)) + tracing)
        return b"".join(parts + self.records)

    def save(self, folder, name="test.data"):
        (folder / name).write_bytes(self.as_file())
        return folder / name


class X86Exits(Recording):
    """What `stat record` writes on x86."""
    VMX, SVM = 1, 2

    def __init__(self, **options):
        super().__init__(**options)
        self.entry = self.tracepoint("kvm:kvm_entry", {"vcpu_id": "I", "rip": "Q"})
        self.exit = self.tracepoint("kvm:kvm_exit", {
            "exit_reason": "I", "guest_rip": "Q", "isa": "I", "info1": "Q", "info2": "Q"})
        self.mmio = self.tracepoint("kvm:kvm_mmio", {"type": "I", "len": "I", "gpa": "Q"})
        self.pio = self.tracepoint("kvm:kvm_pio", {"rw": "I", "port": "I"})
        self.msr = self.tracepoint("kvm:kvm_msr", {"write": "I", "ecx": "I"})

    def exits(self, pid, tid, vcpu, reasons_and_ns, time=1000, isa=SVM, cpu=0):
        """An entry, then each exit with the entry that ends it."""
        self.sample(self.entry, time, pid, tid, cpu, vcpu_id=vcpu)
        for reason, duration in reasons_and_ns:
            self.sample(self.exit, time + 100, pid, tid, cpu, exit_reason=reason, isa=isa)
            time += 100 + duration
            self.sample(self.entry, time, pid, tid, cpu, vcpu_id=vcpu)


def kallsyms(text, functions, size=0x100000, modules=()):
    """Functions 0x100 bytes apart, from text + 0x100 on; `modules` are (address, name, module)."""
    lines = [f"{text:016x} T _text", f"{text:016x} T _stext"]
    lines += [f"{text + 0x100 * (at + 1):016x} T {name}" for at, name in enumerate(functions)]
    lines.append(f"{text + size:016x} T _etext")
    lines += [f"{address:016x} t {name}\t[{module}]" for address, name, module in modules]
    return "\n".join(lines) + "\n"
