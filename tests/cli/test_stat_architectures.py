"""`stat report` on each architecture's events. Only x86 SVM and arm64 also run in the lab."""
import pytest

from support.exits import CPUID, VCPU0, VCPU1, VM, Arm64, Foreign, Svm, counts, times
from support.recording import X86Exits
from support.tool import FIXTURES, as_json, exits, kvmscope

IRQ, TRAP = {"ret": 0}, 2
WFX, DATA_ABORT = {"ret": TRAP, "esr_ec": 1}, {"ret": TRAP, "esr_ec": 0x24}


def busy_ns(path, *args):
    return as_json("stat", "report", "-i", path, *args)["busy_ns"]


def test_arm64_times_the_exit_and_not_the_guest(tmp_path):
    rec = Arm64()
    rec.play(IRQ, 100)
    rec.play(DATA_ABORT, 300)
    rec.play(WFX, 900)
    rec.play({"ret": TRAP - 2**31, "esr_ec": 0x27}, 50)  # with an SError pending
    rec.play({"ret": 0xbadca11}, 70)
    assert times(exits(rec.save(tmp_path))) == {
        "IRQ": 100, "DABT_LOW": 300, "WFx": 900, "MOPS": 50, "HYP_GONE": 70}


def test_arm64_takes_the_vcpu_from_the_thread(tmp_path):
    rec = Arm64()
    rec.comm(VM, VCPU0, "CPU 0/KVM")
    rec.comm(VM, VCPU1, "CPU 1/KVM")
    rec.at(1, rec.entry, VCPU1)
    rec.play(IRQ, 100)
    rec.play(DATA_ABORT, 300, tid=VCPU1)
    rec.play(DATA_ABORT, 400, tid=VCPU1)
    path = rec.save(tmp_path)
    assert counts(exits(path, "--vcpu", "0")) == {"IRQ": 1}
    row, = exits(path, "--vcpu", "1").values()
    assert (row["name"], row["count"], row["min_ns"]) == ("DABT_LOW", 2, 300)


def test_a_recording_from_the_arm64_lab():
    """Of five tinyvms, one for each kind of exit, with 2 vCPUs that make 100 each."""
    path = FIXTURES / "arm64-exits.data"
    rows = counts(exits(path, "--vcpu", "1"))
    assert (rows["HVC64"], rows["SYS64"]) == (100, 100)
    assert counts(exits(path, "--event", "mmio")) == {"0x100000:W": 200, "0x100000:R": 200}
    assert exits(path, "--event", "sysreg")["S3_0_C0_C4_0:R"]["meaning"] == "ID_AA64PFR0_EL1"


def test_a_vcpu_that_nothing_tells_is_not_guessed(tmp_path):
    rec = Arm64()
    rec.play(IRQ, 100)
    result = as_json("stat", "report", "-i", rec.save(tmp_path), "--by", "vcpu")
    assert result["rows"][0]["vcpu"] is None and "debug-threads" in result["warnings"][0]


def test_arm64_before_the_class_was_renamed(tmp_path):
    rec = Arm64(class_field="hsr_ec")
    rec.play({"ret": TRAP, "hsr_ec": 0x16}, 10)
    assert counts(exits(rec.save(tmp_path))) == {"HVC64": 1}


def test_wfi_is_idle_and_wfe_is_not(tmp_path):
    rec = Arm64()
    wfx = rec.tracepoint("kvm:kvm_wfx_arm64", {"vcpu_pc": "Q", "is_wfe": "B"})
    rec.play(WFX, 9000, (wfx, {}))
    rec.play(WFX, 200, (wfx, {"is_wfe": 1}))
    row = exits(rec.save(tmp_path))["WFx"]
    assert (row["count"], row["busy_ns"], row["flags"]) == (2, 200, [{"name": "WFE", "count": 1}])


def test_arm64_accesses(tmp_path):
    rec = Arm64()
    sysreg = rec.tracepoint("kvm:kvm_handle_sys_reg", {"hsr": "Q"})
    fault = rec.tracepoint("kvm:kvm_guest_fault", {"ipa": "Q"})
    rec.play({"ret": TRAP, "esr_ec": 0x18}, 100, (sysreg, {"hsr": 0x623a3016}))
    rec.play(DATA_ABORT, 200, (fault, {"ipa": 0x9010000}),
             (rec.mmio, {"type": 2, "gpa": 0x9010000}))
    rec.play(DATA_ABORT, 300, (fault, {"ipa": 0x40001000}))
    path = rec.save(tmp_path)
    assert exits(path, "--event", "sysreg")["S3_0_C12_C11_5:W"]["meaning"] == (
        "GIC ICC_SGI1R_EL1 (IPI)")
    assert times(exits(path, "--event", "mmio")) == {"0x9010000:W": 180}
    assert times(exits(path, "--event", "fault")) == {"0x40000000-0x401fffff": 300}


def test_a_finding_names_a_device_of_the_virt_board(tmp_path):
    rec = Arm64()
    for _ in range(200):
        rec.play(DATA_ABORT, 1_000_000, (rec.mmio, {"type": 0, "gpa": 0x9010000}))
    result = as_json("stat", "report", "-i", rec.save(tmp_path), "--by", "vcpu,cause")
    assert result["rows"][0]["cause"] == "0x9010000:R virt board's RTC"
    assert "for the virt board's RTC" in result["findings"][0]


@pytest.mark.parametrize("arch, code, top_bit", [("riscv64", "Q", 63), ("riscv32", "I", 31)])
def test_riscv_tells_interrupts_from_exceptions(tmp_path, arch, code, top_bit):
    rec = Foreign(arch, ("kvm:kvm_entry", {"pc": code}),
                  ("kvm:kvm_exit", {"sepc": code, "scause": code, "stval": code}))
    rec.play({"scause": 5}, 100)
    rec.play({"scause": 5 | 1 << top_bit}, 200)
    rec.play({"scause": 22, "stval": 0x10500073}, 9000)
    rec.play({"scause": 22, "stval": 0xc0102573}, 400)
    path = rec.save(tmp_path)
    assert times(exits(path)) == {
        "LOAD_ACCESS": 100, "IRQ_S_TIMER": 200, "VIRTUAL_INST_FAULT": 9400}
    assert busy_ns(path) == 700


def s390(instruction_format='""'):
    common = {"id": "i", "pswmask": "Q", "pswaddr": "Q"}
    rec = Foreign("s390x", ("kvm:kvm_s390_sie_enter", common),
                  ("kvm:kvm_s390_sie_exit", {**common, "icptcode": "B"}), big_endian=True, id=3)
    rec.instruction = rec.tracepoint("kvm:kvm_s390_intercept_instruction",
                                     {**common, "instruction": "Q"}, instruction_format)
    rec.sigp = rec.tracepoint("kvm:kvm_s390_handle_sigp", {**common, "order_code": "B"})
    rec.diag = rec.tracepoint("kvm:kvm_s390_handle_diag", {**common, "code": "H"})
    rec.prog = rec.tracepoint("kvm:kvm_s390_intercept_prog", {**common, "code": "H"})
    return rec


def test_s390_is_big_endian_and_its_last_event_names_the_exit(tmp_path):
    rec = s390()

    def instruction(code):
        return rec.instruction, {"instruction": int(code.ljust(16, "0"), 16)}

    rec.play({"icptcode": 0x1c}, 9000)
    rec.play({"icptcode": 4}, 100, instruction("b2331000"))
    rec.play({"icptcode": 4}, 200, instruction("eb001000002f"))
    rec.play({"icptcode": 4}, 300, instruction("83240500"), (rec.diag, {"code": 0x500}))
    rec.play({"icptcode": 4}, 400, instruction("ae010002"), (rec.sigp, {"order_code": 2}))
    rec.play({"icptcode": 8}, 500, (rec.prog, {"code": 0x11}))
    path = rec.save(tmp_path)
    assert times(exits(path, "--vcpu", "3")) == {
        "Wait state": 9000, "0xB2 SSCH": 100, "0xEB LCTLG": 200, "SIGP external call": 400,
        "DIAG (0x500) KVM virtio functions": 300, "Prog Page translation": 500}
    assert busy_ns(path) == 1500


@pytest.mark.parametrize("arch, big_endian", [("ppc64le", False), ("ppc64", True)])
def test_powerpc_exits_and_hcalls(tmp_path, arch, big_endian):
    rec = Foreign(arch, ("kvm_hv:kvm_guest_enter", {"vcpu_id": "i"}),
                  ("kvm_hv:kvm_guest_exit", {"vcpu_id": "i", "trap": "i", "ceded": "B"}),
                  big_endian, vcpu_id=8)
    begin = rec.tracepoint("kvm_hv:kvm_hcall_enter", {"vcpu_id": "i", "req": "Q"})
    end = rec.tracepoint("kvm_hv:kvm_hcall_exit", {"vcpu_id": "i"})
    rec.play({"trap": 0x980}, 100)
    rec.play({"trap": 0xc00}, 200, (begin, {"req": 0x20}), (end, {}))
    rec.play({"trap": 0xc00, "ceded": 1}, 9000)
    path = rec.save(tmp_path)
    assert times(exits(path, "--vcpu", "8")) == {"HV_DECREMENTER": 100, "SYSCALL": 9200}
    assert busy_ns(path) == 300
    assert times(exits(path, "--event", "hcall")) == {"H_PUT_TCE": 10}


def test_loongarch_has_two_ways_in(tmp_path):
    common = {"vcpu_id": "I", "pc": "Q"}
    rec = Foreign("loongarch64", ("kvm:kvm_enter", common),
                  ("kvm:kvm_exit", {**common, "reason": "I"}))
    reenter = rec.tracepoint("kvm:kvm_reenter", common)
    gspr = rec.tracepoint("kvm:kvm_exit_gspr", {"vcpu_id": "I", "inst_word": "I"})
    mmio = rec.tracepoint("kvm:kvm_mmio", {"type": "I", "gpa": "Q"})
    rec.play({"reason": 2}, 100, (mmio, {"type": 2, "gpa": 0x1fe001e0}))
    for ns, word in enumerate([0x6c84, 0x04000024, 0x06480884, 0x06488000, 0x06000080], 200):
        rec.play({"reason": 22}, ns, (gspr, {"inst_word": word}), entry=reenter)
    path = rec.save(tmp_path)
    assert times(exits(path)) == {
        "Mem Store": 100, "CPUCFG": 200, "CSR": 201, "IOCSR": 202, "Idle": 203, "Others": 204}
    assert times(exits(path, "--event", "mmio")) == {"0x1fe001e0:W": 90}


def test_the_print_format_names_an_exit_before_our_tables(tmp_path):
    rec = X86Exits()
    rec.exit.print_format = (
        '"%s", (REC->isa == 1) ? __print_symbolic(REC->exit_reason & 0xffff, { 0, "ZERO" }, '
        '{ 200, "NEW_VMX" }) : __print_symbolic(REC->exit_reason, { 0x0c0 + 8, "new svm" }, '
        '{ SVM_X, "no constant" }, { 0x078, "halt" }, { -1, "invalid" })')
    rec.exits(10, 11, 0, [(0, 1), (200 | 1 << 26, 2), (10, 3)], isa=rec.VMX)
    rec.exits(10, 12, 1, [(200, 4), (0x78, 5), (2**32 - 1, 6), (CPUID, 7)], cpu=1)
    rows = exits(rec.save(tmp_path))
    assert times(rows) == {
        "ZERO": 1, "NEW_VMX": 2, "CPUID": 3, "new svm": 4, "halt": 5, "invalid": 6, "cpuid": 7}
    assert rows["halt"]["busy_ns"] == 0


def test_print_formats_of_arm64_and_s390(tmp_path):
    arm = Arm64(print_format='"%s %s", __print_symbolic(REC->ret, {0, "IRQ" }, {2, "TRAP" }), '
                '__print_symbolic(REC->esr_ec, { (((0x2dUL))), "GCS" })')
    arm.play({"ret": TRAP, "esr_ec": 0x2d}, 10)
    assert list(exits(arm.save(tmp_path))) == ["GCS"]
    rec = s390('"%s", __print_symbolic(( (REC->instruction >> 56) == (0x01) ? 1 : 2), '
               '{ (0xB2 << 8 | 0x99), "0xB2" " " "NEW" })')
    rec.play({"icptcode": 4}, 100, (rec.instruction, {"instruction": 0xb299 << 48}))
    assert list(exits(rec.save(tmp_path))) == ["0xB2 NEW"]


def test_the_events_tell_an_architecture_that_the_file_does_not(tmp_path):
    rec = Arm64()
    del rec.features[6]
    rec.play(DATA_ABORT, 10)
    assert list(exits(rec.save(tmp_path))) == ["DABT_LOW"]


def test_a_kind_of_another_architecture(tmp_path):
    stderr = kvmscope("stat", "report", "-i", Arm64().save(tmp_path), "--event", "ioport",
                      status=2).stderr
    assert "choose from vmexit, mmio, sysreg, fault" in stderr


def test_a_pipe_recording():
    rec = Svm().run(CPUID, 100, times=45)
    assert times(exits("-", stdin=rec.as_pipe())) == {"cpuid": 4500}
