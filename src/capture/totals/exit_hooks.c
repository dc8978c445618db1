/*
 * A raw tracepoint is the better hook. It costs less, and the kernel skips a program on an event's
 * record whenever any task on that CPU was preempted within a call on any BPF map.
 */
#include "capture/totals/exit_hooks.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "capture/host/diagnosis.h"
#include "capture/host/tracefs.h"
#include "kvm/exits/details.h"

/* Every architecture's halts have codes below this. */
#define HALT_CODES 0x100

/* The arguments, from 1, that hold a rule's fields, for events whose arguments never changed. */
static const struct raw_event {
	const char *event;
	enum ks_shared_decoder step;
	uint8_t fields[2], ip;
} raw_events[] = {
	{ "kvm_mmio", KS_SHARED_mmio, .fields = { 3, 1 } },
	{ "kvm_pio", KS_SHARED_access, .fields = { 2, 1 } },
	{ "kvm_msr", KS_SHARED_access, .fields = { 2, 1 } },
	{ "kvm_cpuid", KS_SHARED_cpuid, .fields = { 1 } },
	{ "kvm_fast_mmio", KS_SHARED_fast_mmio, .fields = { 1 } },
	{ "kvm_exit", KS_SHARED_arm64_exit, .fields = { 1, 2 }, .ip = 3 },
	{ "kvm_wfx_arm64", KS_SHARED_wfx, .fields = { 2 } },
	{ "kvm_handle_sys_reg", KS_SHARED_sysreg, .fields = { 1 } },
	{ "kvm_guest_fault", KS_SHARED_fault, .fields = { 4 } },
};

struct plan {
	struct ks_exit_hooks *hooks;
	const struct ks_exit_request *request;
	bool reads_back_end;
	struct ks_tracepoints *formats;
};

int ks_host_tracepoint(struct ks_tracepoints *set, const char *system, const char *event,
		       const struct ks_tracepoint **out, struct ks_error *err)
{
	KS_AUTO_FREE char *format = NULL;

	KS_TRY(ks_tracefs_format(system, event, &format, err));
	*out = ks_tracepoints_add(set, system,
				  (struct ks_span){ (uint8_t *)format, strlen(format) }, false);
	if (!*out)
		return ks_fail(err, -ENOTSUP, "the format of %s:%s is not understood", system,
			       event);
	return 0;
}

static const struct raw_event *find_raw(const struct ks_kvm_rule *rule)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(raw_events); i++)
		if (raw_events[i].step == rule->shared && !strcmp(raw_events[i].event, rule->event))
			return &raw_events[i];
	return NULL;
}

static struct ks_bpf_source in_record(struct ks_field field)
{
	return (struct ks_bpf_source){ .size = (uint8_t)field.size,
				       .offset = (uint16_t)field.offset };
}

static int read_from_record(struct ks_bpf_hook *hook, const struct ks_kvm_arch *arch,
			    const struct ks_kvm_rule *rule, const struct ks_tracepoint *format,
			    bool wants_ip, struct ks_error *err)
{
	struct ks_rule_fields fields;
	const char *missing = ks_rule_fields_find(&fields, rule, format);

	if (missing)
		return ks_fail(err, -ENOTSUP, "%s has no field '%s'", rule->event, missing);
	for (size_t i = 0; i < KS_MIN(fields.count, KS_ARRAY_LEN(hook->fields)); i++)
		hook->fields[i] = in_record(fields.list[i]);
	if (arch->vcpu_field)
		hook->vcpu = in_record(ks_tracepoint_field(format, arch->vcpu_field));
	if (wants_ip)
		hook->ip = in_record(ks_tracepoint_field(format, arch->ip_field));
	return 0;
}

/* With a @space, the hook only notes the port or address that an exit accesses. */
static int add_hook(const struct plan *plan, const struct ks_kvm_rule *rule, enum ks_space space,
		    struct ks_error *err)
{
	struct ks_exit_hooks *hooks = plan->hooks;
	const struct ks_kvm_arch *arch = plan->request->arch;
	const struct raw_event *raw = find_raw(rule);
	bool wants_ip = rule->is_exit && plan->request->by_ip;
	struct ks_bpf_hook hook = { .shared = (uint8_t)rule->shared,
				    .steps = (uint8_t)rule->actions,
				    .space = (uint8_t)space,
				    .is_entry = rule->is_entry };
	const struct ks_tracepoint *format;
	int ret = ks_host_tracepoint(plan->formats, rule->system, rule->event, &format, err);

	if (ret)
		return ret == -ENOENT && (rule->optional || space) ? 0 : ret;
	if ((rule->decode && !rule->shared) || hooks->count == KS_BPF_HOOKS)
		return ks_fail(err, -ENOTSUP, "there is no BPF program for the events of %s",
			       arch->machines[0]);
	if (arch == &ks_kvm_x86 && plan->reads_back_end && rule->is_exit && rule->decode &&
	    !wants_ip) {
		hooks->setup.x86_exit = hook;
		hooks->uses_x86_exit = true;
		return 0;
	}

	bool needs_record = !raw && (rule->decode || wants_ip);

	if (needs_record)
		KS_TRY(read_from_record(&hook, arch, rule, format, wants_ip, err));
	if (raw) {
		hook.fields[0].argument = raw->fields[0];
		hook.fields[1].argument = raw->fields[1];
		hook.ip.argument = wants_ip ? raw->ip : 0;
	}
	hooks->events[hooks->count] =
		(struct ks_hook_event){ rule->event, format->id, needs_record };
	hooks->setup.hooks[hooks->count++] = hook;
	return 0;
}

static void list_halts(struct ks_bpf_exit_setup *setup, const struct ks_kvm_kind *kind)
{
	for (unsigned int set = 0; set < KS_CODE_SETS; set++)
		for (uint32_t code = 0; kind->codes[set].names && code < HALT_CODES; code++)
			if (setup->halt_count < KS_BPF_MAX_EXIT_HALTS &&
			    ks_kvm_is_halt(kind, ks_code_key(set, code)))
				setup->halts[setup->halt_count++] = ks_code_key(set, code);
}

/* BTF and /sys/module show a built-in back end on the other vendor's CPU too, so CPUID decides. */
static bool cpu_has_vmx(void)
{
#ifdef __x86_64__
	const unsigned int vmx = 1 << 5;
	unsigned int eax, ebx, ecx, edx;

	return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & vmx;
#else
	return false;
#endif
}

int ks_exit_hooks_plan(struct ks_exit_hooks *hooks, const struct ks_exit_request *request,
		       bool reads_back_end, struct ks_error *err)
{
	KS_SCOPED(ks_tracepoints) formats = { 0 };
	/* The program knows where Intel's and AMD's back ends keep the reason, and no other. */
	const struct plan plan = { hooks, request, reads_back_end && !ks_kvm_back_end_is_pvm(),
				   &formats };
	struct ks_exit_rules rules = ks_exit_request_rules(request);
	struct ks_bpf_exit_setup *setup = &hooks->setup;

	*hooks = (struct ks_exit_hooks){ .setup = { .slow_ns = request->slow_ns,
						    .by_task = request->by_task,
						    .by_pid = request->by_pid,
						    .range_bits = (uint8_t)request->range_bits } };
	for (size_t i = 0; i < rules.count; i++)
		KS_TRY(add_hook(&plan, &rules.list[i].rule, rules.list[i].space, err));
	list_halts(setup, request->kind);
	setup->has_vmx = cpu_has_vmx();
	if (request->pids.len <= KS_BPF_MAX_PIDS)
		KS_VEC_FOR_EACH(pid, &request->pids)
			setup->pids[setup->pid_count++] = *pid;
	return 0;
}
