#include "capture/doctor/doctor.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/events/kvm_events.h"
#include "capture/events/tally.h"
#include "capture/host/diagnosis.h"
#include "capture/host/mediated_pmu.h"
#include "capture/host/process.h"
#include "capture/record/recorder.h"

#define WATCH_US 500000
#define WATCH_HZ 1000

enum verdict { FINE, LIMITED, BROKEN, SKIPPED };

static const char *const verdict_names[] = {
	[FINE] = "ok", [LIMITED] = "warning", [BROKEN] = "failed", [SKIPPED] = "skipped"
};

/* What the checks so far have found out. */
struct host_state {
	struct ks_vms vms;
	bool may_record, has_kvm_events;

	/* watch_vms() sets these. */
	uint64_t exits, guest_time_ns;
	bool watched_exits, watched_samples;
	char *why_no_samples;
};

/* @text is "finding; fix", like an error's message, or only the finding if all is fine. */
struct finding {
	enum verdict verdict;
	char *text;
};

static KS_PRINTF(2, 3) struct finding find(enum verdict verdict, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	char *text = ks_vformat(fmt, args);

	va_end(args);
	return (struct finding){ verdict, text };
}

/* Opens @event on the whole host, and counts nothing yet. */
static int open_tally(struct ks_tally *tally, struct ks_event_list *events, const char *event,
		      struct ks_error *err)
{
	KS_TRY(ks_event_list_parse(events, event, err));
	return ks_tally_open(tally,
			     &(struct ks_tally_options){ events, .host = true, .guest = true },
			     NULL, err);
}

static int try_event(const char *event, struct ks_error *err)
{
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_tally) tally = { 0 };

	return open_tally(&tally, &events, event, err);
}

static struct finding check_kvm(struct host_state *state KS_UNUSED)
{
	if (!ks_host_has_kvm())
		return find(BROKEN, KS_NO_KVM);
	if (ks_kvm_back_end_is_pvm())
		return find(FINE, "KVM is loaded, and its back end kvm_pvm reports exits only in "
				  "some kernels");
	return find(FINE, "KVM is loaded%s%s", ks_kvm_back_end() ? ", and its back end is " : "",
		    ks_kvm_back_end() ?: "");
}

static struct finding check_permissions(struct host_state *state)
{
	struct ks_error err;

	state->may_record = !try_event("cpu-clock", &err);
	return state->may_record ? find(FINE, "kvmscope may sample the whole host")
				 : find(BROKEN, "%s", err.msg);
}

static struct finding check_lockdown(struct host_state *state KS_UNUSED)
{
	struct ks_error err;

	if (ks_kernel_is_confidential() && ks_explain_refusal("tracing", &err))
		return find(BROKEN, "%s", err.msg);
	return find(FINE, "the kernel is not locked down against tracing");
}

static struct finding check_tracefs(struct host_state *state)
{
	KS_SCOPED(ks_event_list) events = { 0 };
	struct ks_error err;

	if (ks_event_list_add_kvm(&events, &err) ||
	    (state->may_record && try_event(events.specs.items[0].name, &err)))
		return find(BROKEN, "%s", err.msg);
	state->has_kvm_events = true;
	return find(FINE, "KVM's tracepoints can be read%s",
		    ks_access("/sys/kernel/tracing/events", F_OK)
			    ? ", though tracefs is not mounted"
			    : "");
}

static struct finding check_pmu(struct host_state *state)
{
	struct ks_error err;

	if (!state->may_record)
		return find(SKIPPED, "the CPU's counters cannot be tested without permission");
	/* Opening cycles to test it would keep VMs from starting meanwhile. */
	if (ks_kvm_mediates_pmu())
		return find(LIMITED,
			    "KVM keeps the PMU for its guests, so cpu-clock takes the samples; to "
			    "count their hardware events, load KVM without enable_mediated_pmu");
	if (!try_event("cycles", &err))
		return find(FINE, "the CPU's counters can be used");
	return find(LIMITED,
		    "there is no PMU, so cpu-clock takes the samples, and hardware events "
		    "cannot be counted; if this host is itself a VM, give it a virtual PMU");
}

static struct finding check_btf(struct host_state *state KS_UNUSED)
{
	if (!ks_access("/sys/kernel/btf/vmlinux", R_OK))
		return find(FINE, "the kernel has BTF, which kvmscope's BPF programs need");
	return find(
		LIMITED,
		"the kernel has no BTF, so live statistics use the slower perf_event, and guests "
		"get no call stacks; use a kernel that was built with CONFIG_DEBUG_INFO_BTF");
}

static struct finding check_bpf(struct host_state *state KS_UNUSED)
{
	if (libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL) == 1)
		return find(FINE, "kvmscope may load BPF programs");
	return find(LIMITED,
		    "kvmscope cannot load BPF programs, so live statistics use the slower "
		    "perf_event, and guests get no call stacks; %s",
		    ks_has_capability(CAP_SYS_ADMIN)
			    ? "allow bpf(2) in seccomp, and use a kernel with CONFIG_BPF_EVENTS"
			    : "run as root, or with CAP_BPF and CAP_PERFMON");
}

/* The first function in kallsyms decides: the per-CPU symbols before it may truly be at 0. */
static bool kernel_addresses_show(void)
{
	FILE *symbols = fopen("/proc/kallsyms", "re");
	char line[1024], *rest;
	bool show = false;

	while (symbols && fgets(line, sizeof(line), symbols)) {
		show = strtoull(line, &rest, 16);
		if (show || !strncasecmp(rest, " t ", 3))
			break;
	}
	if (symbols)
		fclose(symbols);
	return show;
}

static struct finding check_addresses(struct host_state *state KS_UNUSED)
{
	KS_AUTO_FREE char *level = ks_read_text("/proc/sys/kernel/kptr_restrict");

	if (kernel_addresses_show())
		return find(FINE, "the host kernel's functions can be named");
	return find(LIMITED,
		    "the host kernel's addresses are hidden, so its functions get no names; %s",
		    !ks_text_compare(level, "2") ? "run `sysctl kernel.kptr_restrict=1`"
						 : "run as root, or with CAP_SYSLOG");
}

static struct finding check_vms(struct host_state *state)
{
	ks_vms_scan(&state->vms);

	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(&state->vms);
	size_t count = state->vms.list.len;

	if (why_unseen && !count)
		return find(LIMITED, "no VM was found: %s", why_unseen);
	if (why_unseen)
		return find(LIMITED, "kvmscope found %zu VM%s, but there may be more: %s", count,
			    count == 1 ? "" : "s", why_unseen);
	if (!count)
		return find(LIMITED, "no VM is running; start one, so that doctor can test exits "
				     "and samples on it");
	return find(FINE, "%zu VM%s running", count, count == 1 ? " is" : "s are");
}

static struct finding check_guest_memory(struct host_state *state)
{
	struct ks_error err;

	if (ks_yama_forbids_reading(&err))
		return find(LIMITED, "%s", err.msg);
	if (!state->vms.list.len)
		return find(SKIPPED, "kvmscope found no VM whose memory it could test");
	/* Opening the file is what the kernel checks, so nothing needs to be read. */
	KS_VEC_FOR_EACH(vm, &state->vms.list) {
		KS_AUTO_FREE char *path = ks_format("/proc/%d/mem", (*vm)->pid);
		KS_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

		if (fd < 0 && (errno == EACCES || errno == EPERM) &&
		    ks_explain_memory_refusal((*vm)->pid, &err))
			return find(LIMITED, "%s", err.msg);
	}
	return find(FINE, "kvmscope may read the guests' memory, to get their symbols and stacks");
}

static int start_sampling(struct ks_recorder **recorder, struct ks_notes *notes,
			  struct ks_error *err)
{
	static const struct ks_record_options options = {
		.guest = true,
		.frequency_hz = WATCH_HZ,
		.content = { .no_bpf_symbols = true, .not_synthesized = KS_SYNTH_ALL },
	};
	struct ks_event_list events = { 0 };

	ks_event_list_add_default(&events);
	KS_TRY(ks_recorder_open(&options, &events, &(struct ks_annotators){ 0 }, notes, recorder,
				err));
	return ks_recorder_start(*recorder, err);
}

/* Exits are only counted, since a busy host makes millions of them. */
static void watch_vms(struct host_state *state)
{
	const struct ks_ints whole_host = { 0 };
	KS_SCOPED(ks_notes) notes = { 0 };
	KS_AUTO(ks_recorder) recorder = NULL;
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_tally) tally = { 0 };
	struct ks_error err;

	state->watched_exits =
		state->has_kvm_events && !open_tally(&tally, &events, "kvm:kvm_exit", &err);
	state->watched_samples = !start_sampling(&recorder, &notes, &err);
	ks_tally_start(&tally);

	uint64_t before_ns = ks_guest_time_ns(&whole_host);

	usleep(WATCH_US);
	state->guest_time_ns = ks_guest_time_ns(&whole_host) - before_ns;
	if (state->watched_exits)
		ks_tally_stop(&tally);
	KS_VEC_FOR_EACH(reading, &tally.readings)
		state->exits += reading->value.count;
	state->watched_samples = state->watched_samples && !ks_recorder_finish(recorder, &err);
	if (state->watched_samples)
		state->why_no_samples = ks_recorder_explain_silence(recorder);
}

static struct finding check_exits(struct host_state *state)
{
	if (state->vms.list.len && state->may_record)
		watch_vms(state);
	if (!state->watched_exits)
		return find(SKIPPED, "kvmscope found no VM whose exits it could count");
	if (state->exits)
		return find(FINE, "KVM reported %" PRIu64 " exit%s in half a second", state->exits,
			    state->exits == 1 ? "" : "s");
	return (struct finding){ ks_guests_clearly_ran(state->guest_time_ns) ? BROKEN : LIMITED,
				 ks_explain_no_exits(state->guest_time_ns) };
}

static struct finding check_samples(struct host_state *state)
{
	if (!state->watched_samples)
		return find(SKIPPED, "kvmscope found no VM that it could sample");
	if (!state->why_no_samples)
		return find(FINE, "kvmscope can take samples inside a guest");
	return (struct finding){ LIMITED, KS_TAKE(state->why_no_samples) };
}

/* The checks run in this order, since each may build on those before it. */
static const struct check {
	const char *name;
	struct finding (*run)(struct host_state *state);
} checks[] = {
	{ "kvm", check_kvm },		{ "permissions", check_permissions },
	{ "lockdown", check_lockdown }, { "tracefs", check_tracefs },
	{ "pmu", check_pmu },		{ "btf", check_btf },
	{ "bpf", check_bpf },		{ "kernel-addresses", check_addresses },
	{ "vms", check_vms },		{ "guest-memory", check_guest_memory },
	{ "exits", check_exits },	{ "guest-samples", check_samples },
};

static const struct ks_column columns[] = {
	{ .key = "check", .title = "Check", .type = KS_TEXT },
	{ .key = "status", .title = "Status", .type = KS_TEXT },
	{ .key = "finding", .title = "Finding", .type = KS_TEXT },
	{ .key = "fix", .type = KS_TEXT },
};

static void add_finding(struct ks_section *section, struct ks_table *table, const char *name,
			struct finding finding)
{
	char *fix = strstr(finding.text, "; ");

	if (fix) {
		*fix = '\0';
		fix += strlen("; ");
		ks_section_footer(section, "Fix for %s: %s", name, fix);
	}
	ks_table_add_row(table,
			 (struct ks_cell[]){ ks_text(name), ks_text(verdict_names[finding.verdict]),
					     ks_text(finding.text), ks_text(fix) });
	free(finding.text);
}

struct ks_result *ks_doctor_examine(bool *usable)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_table *table =
		ks_section_add_table(top, "checks", columns, KS_ARRAY_LEN(columns));
	struct host_state state = { 0 };

	*usable = true;
	for (size_t i = 0; i < KS_ARRAY_LEN(checks); i++) {
		struct finding finding = checks[i].run(&state);

		*usable = *usable && finding.verdict != BROKEN;
		add_finding(top, table, checks[i].name, finding);
	}
	ks_section_fact(top, "usable", NULL, KS_BOOL, ks_number(*usable));
	ks_vms_fini(&state.vms);
	return result;
}
