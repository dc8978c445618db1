#include "analysis/inject/join_survey.h"

#include <sys/stat.h>

#define MAX_VCPUS 4096

/* What the first pass finds in one of the two recordings. */
struct side {
	struct ks_session *session;
	const char *path;
	struct ks_clock_info clock_info;
};

static void side_fini(struct side *side)
{
	ks_session_free(side->session);
}

void ks_join_survey_fini(struct ks_join_survey *survey)
{
	free(survey->vcpus.items);
	ks_map_fini(&survey->id_cpus);
	ks_arena_fini(&survey->arena);
}

static int open_side(struct side *side, const char *path, struct ks_error *err)
{
	static const struct ks_symbol_options no_symbols;
	struct ks_recording *recording;
	struct stat st;

	if (!strcmp(path, "-") ||
	    (!stat(path, &st) && !S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode)))
		return ks_fail(
			err, -ESPIPE,
			"--guest-data reads both recordings twice, so neither can be a pipe; "
			"save it to a file first");
	KS_TRY(ks_recording_open(path, KS_TIME_ORDER, &recording, err));
	side->session = ks_session_new(recording, &no_symbols, NULL);
	side->path = path;
	side->clock_info = (struct ks_clock_info){ .header = side->session->header, .path = path };
	KS_VEC_FOR_EACH(attr, &side->session->header->attrs.list)
		if (!(*attr)->trailer.time)
			return ks_fail(err, -ENODATA,
				       "event %s of %s has no timestamps; record it again with -T",
				       (*attr)->name, path);
	return 0;
}

static void on_vmm_sample(struct ks_machines *machines, const struct ks_event *ev)
{
	const struct ks_tracepoint *format = ev->attr->tracepoint;
	struct ks_thread *thread = ks_machine_thread(machines, machines->host, ev->pid, ev->tid);

	if (thread->vcpu_is_certain || !format || strcmp(format->name, "kvm_entry") != 0)
		return;

	struct ks_field id = ks_tracepoint_field(format, "vcpu_id");

	if (id.size) {
		thread->vcpu = (int32_t)ks_field_u64(&id, ev->sample.raw);
		thread->vcpu_is_certain = true;
	}
}

static int compare_vcpus(const void *left, const void *right)
{
	const struct ks_join_vcpu *a = left, *b = right;

	return KS_COMPARE(a->id, b->id) ?: KS_COMPARE(a->tid, b->tid);
}

static int list_vcpus(struct ks_join_survey *survey, const struct side *host, int32_t pid,
		      struct ks_error *err)
{
	const struct ks_machines *machines = host->session->machines;
	const struct ks_process *vmm = ks_map_get(&machines->host->processes, (uint32_t)pid);

	if (!vmm)
		return ks_fail(err, -ESRCH, "%s has no process %d; give the pid of the guest's VMM",
			       host->path, pid);
	KS_MAP_FOR_EACH(slot, &machines->host->threads) {
		const struct ks_thread *thread = slot->value;

		if (thread->process == vmm && thread->vcpu >= 0)
			KS_VEC_PUSH(&survey->vcpus,
				    (struct ks_join_vcpu){ thread->vcpu, thread->tid, -1 });
	}
	if (!survey->vcpus.len || survey->vcpus.len > MAX_VCPUS)
		return ks_fail(
			err, -ESRCH,
			"%s does not show the vCPU threads of process %d; record the host with "
			"kvmscope, or start QEMU with -name NAME,debug-threads=on",
			host->path, pid);
	KS_VEC_SORT(&survey->vcpus, compare_vcpus);
	for (size_t i = 1; i < survey->vcpus.len; i++)
		if (survey->vcpus.items[i].id == survey->vcpus.items[i - 1].id)
			return ks_fail(err, -ENOTUNIQ,
				       "two threads of process %d ran vCPU %d in %s; record one VM",
				       pid, survey->vcpus.items[i].id, host->path);
	survey->boot = vmm->vm ? vmm->vm->boot : 0;
	survey->start_time_ns = vmm->vm ? vmm->vm->start_time_ns : 0;
	return 0;
}

static int survey_host(struct ks_join_survey *survey, struct side *host, int32_t pid,
		       struct ks_error *err)
{
	KS_MAP_FOR_EACH(slot, &host->session->header->guest_ids)
		if (((const struct ks_guest_id *)slot->value)->machine_pid == pid)
			return ks_fail(
				err, -EEXIST,
				"%s holds the guest's records of VM %d already; start from the "
				"host's own recording",
				host->path, pid);
	for (const struct ks_event *ev; (ev = ks_session_next(host->session));) {
		ks_clock_info_add(&host->clock_info, ev, pid);
		if (ev->type == PERF_RECORD_SAMPLE && ev->pid == pid && !ev->attr->from_guest)
			on_vmm_sample(host->session->machines, ev);
	}
	return list_vcpus(survey, host, pid, err);
}

static void on_id_index(struct ks_join_survey *survey, struct ks_cursor body)
{
	for (size_t left = ks_cursor_bound(&body, ks_cursor_u64(&body), 32); left; left--) {
		uint64_t id = ks_cursor_u64(&body);
		int32_t *cpu = KS_ARENA_NEW(&survey->arena, int32_t);

		ks_cursor_u64(&body); /* idx */
		*cpu = (int32_t)ks_cursor_u64(&body);
		ks_cursor_u64(&body); /* tid */
		ks_map_put(&survey->id_cpus, id, cpu);
	}
}

static int32_t guest_cpu_of(const struct ks_join_survey *survey, const struct ks_event *ev)
{
	const int32_t *of_id = ev->cpu < 0 ? ks_map_get(&survey->id_cpus, ev->id) : NULL;

	return of_id ? *of_id : ev->cpu;
}

static int compare_with_id(const void *id, const void *vcpu)
{
	return KS_COMPARE(*(const int32_t *)id, ((const struct ks_join_vcpu *)vcpu)->id);
}

struct ks_join_vcpu *ks_join_vcpu_of(const struct ks_join_survey *survey, const struct ks_event *ev)
{
	struct ks_join_vcpu *vcpus = survey->vcpus.items;
	int32_t cpu = guest_cpu_of(survey, ev);

	if (cpu < 0)
		return survey->cpus_are_ranks && survey->vcpus.len == 1 ? vcpus : NULL;
	if (survey->cpus_are_ranks)
		return (size_t)cpu < survey->vcpus.len ? &vcpus[cpu] : NULL;
	return bsearch(&cpu, vcpus, survey->vcpus.len, sizeof(*vcpus), compare_with_id);
}

static int no_vcpu(const struct ks_join_options *options, int32_t cpu, struct ks_error *err)
{
	if (cpu < 0)
		return ks_fail(err, -ENODATA,
			       "%s does not say on which CPU its events happened; record it again "
			       "with -a or --sample-cpu",
			       options->guest_path);
	return ks_fail(
		err, -ESRCH,
		"%s has events on CPU %d, but %s shows no such vCPU in process %d; check the "
		"pid, and that the host's recording covers all of the VM",
		options->guest_path, cpu, options->host_path, options->pid);
}

static int survey_guest(struct ks_join_survey *survey, struct side *guest,
			const struct ks_join_options *options, struct ks_error *err)
{
	/* KVM's ids are APIC ids on x86, and have gaps. A guest numbers its CPUs in their order. */
	uint32_t cpus = guest->session->header->cpus_available;

	survey->cpus_are_ranks = survey->vcpus.len == cpus || (!cpus && survey->vcpus.len == 1);
	for (const struct ks_event *ev; (ev = ks_recording_next(guest->session->recording));) {
		bool needs_cpu = ev->type == PERF_RECORD_SWITCH ||
				 ev->type == PERF_RECORD_SWITCH_CPU_WIDE ||
				 (ev->type == PERF_RECORD_SAMPLE && options->with_samples);

		ks_clock_info_add(&guest->clock_info, ev, options->pid);
		if (ev->type == KS_RECORD_ID_INDEX)
			on_id_index(survey, ks_event_cursor(ev, ev->body));
		else if ((needs_cpu || (ev->time_ns && ev->cpu >= 0)) &&
			 !ks_join_vcpu_of(survey, ev))
			return no_vcpu(options, guest_cpu_of(survey, ev), err);
	}
	return 0;
}

int ks_join_survey_take(struct ks_join_survey *survey, const struct ks_join_options *options,
			struct ks_notes *notes, struct ks_error *err)
{
	KS_SCOPED(side) host = { 0 };
	KS_SCOPED(side) guest = { 0 };

	KS_TRY(open_side(&host, options->host_path, err));
	KS_TRY(open_side(&guest, options->guest_path, err));
	if (host.session->header->swap != guest.session->header->swap)
		return ks_fail(err, -ENOTSUP,
			       "%s and %s differ in byte order, and cannot be joined", host.path,
			       guest.path);
	KS_TRY(survey_host(survey, &host, options->pid, err));
	KS_TRY(survey_guest(survey, &guest, options, err));

	struct ks_clock_skew given = { options->offset, options->scale };

	return ks_join_clock_settle(&survey->clock, &host.clock_info, &guest.clock_info,
				    options->pid, options->has_offset ? &given : NULL, notes, err);
}
