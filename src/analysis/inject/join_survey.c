#include "analysis/inject/join_survey.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "perfdata/chunk.h"

#define MAX_VCPUS 4096
/* KVM sets the offsets of a VM's vCPUs one by one, so they can differ a little. */
#define OFFSET_TOLERANCE 100000

/* What a pass finds in either recording. */
struct side {
	struct ks_session *session;
	const char *path;
	struct ks_time_conv conv;
	uint64_t first_ns, last_ns;

	bool has_tsc, tsc_varies; /* in the host's */
	struct ks_tsc_chunk tsc;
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
	KS_VEC_FOR_EACH(attr, &side->session->header->attrs.list)
		if (!(*attr)->trailer.time)
			return ks_fail(err, -ENODATA,
				       "event %s of %s has no timestamps; record it again with -T",
				       (*attr)->name, path);
	return 0;
}

static void see_clock(struct side *side, const struct ks_event *ev)
{
	/* Under -k, times are those of another clock than the one that this record describes. */
	if (ev->type == KS_RECORD_TIME_CONV &&
	    !side->session->header->attrs.list.items[0]->perf.use_clockid)
		side->conv = ks_time_conv_decode(ks_event_cursor(ev, ev->body));
	if (ev->type < KS_RECORD_ATTR && ev->time_ns && ev->time_ns != UINT64_MAX) {
		side->first_ns = side->first_ns ?: ev->time_ns;
		side->last_ns = KS_MAX(side->last_ns, ev->time_ns);
	}
}

static void see_tsc(struct side *host, const struct ks_event *ev, int32_t pid)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_tsc_chunk tsc = ks_tsc_chunk_get(&body);

	if (body.failed || tsc.pid != pid)
		return;
	host->tsc_varies |= host->has_tsc &&
			    tsc.offset - host->tsc.offset + OFFSET_TOLERANCE > 2 * OFFSET_TOLERANCE;
	host->has_tsc = true;
	host->tsc = tsc;
}

static void see_vmm_sample(struct ks_machines *machines, const struct ks_event *ev)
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
		see_clock(host, ev);
		if (ev->type == PERF_RECORD_SAMPLE && ev->pid == pid && !ev->attr->from_guest)
			see_vmm_sample(host->session->machines, ev);
		else if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_TSC)
			see_tsc(host, ev, pid);
	}
	return list_vcpus(survey, host, pid, err);
}

static void see_id_index(struct ks_join_survey *survey, struct ks_cursor body)
{
	for (size_t left = ks_cursor_bound(&body, ks_cursor_u64(&body), 32); left; left--) {
		uint64_t id = ks_cursor_u64(&body);
		int32_t *cpu = KS_ARENA_NEW(&survey->arena, int32_t);

		ks_cursor_u64(&body); /* its ring */
		*cpu = (int32_t)ks_cursor_u64(&body);
		ks_cursor_u64(&body); /* its thread */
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

		see_clock(guest, ev);
		if (ev->type == KS_RECORD_ID_INDEX)
			see_id_index(survey, ks_event_cursor(ev, ev->body));
		else if ((needs_cpu || (ev->time_ns && ev->cpu >= 0)) &&
			 !ks_join_vcpu_of(survey, ev))
			return no_vcpu(options, guest_cpu_of(survey, ev), err);
	}
	return 0;
}

uint64_t ks_join_host_time(const struct ks_join_clock *clock, uint64_t guest_ns)
{
	if (!guest_ns)
		return 0;

	uint64_t ticks = clock->guest.is_known ? ks_time_to_tsc(&clock->guest, guest_ns) : guest_ns;

	ticks -= clock->offset;
	if (clock->scale != 1)
		ticks = (uint64_t)KS_MIN((long double)ticks / clock->scale, (long double)INT64_MAX);

	uint64_t host_ns = clock->host.is_known ? ks_time_from_tsc(&clock->host, ticks) : ticks;

	/* What lies before the host's clock began is put at its beginning. */
	return (int64_t)host_ns > 0 ? host_ns : 1;
}

/* Returns how the clock was found, or NULL if nothing says how the two are related. */
static const char *choose_clock(struct ks_join_clock *clock, const struct side *host,
				const struct side *guest, const struct ks_join_options *options)
{
	uint64_t host_wall_ns, guest_wall_ns;

	*clock = (struct ks_join_clock){ host->conv, guest->conv, options->offset, options->scale };
	if (options->has_offset)
		return "the offset that was given";
	if (host->has_tsc && host->conv.is_known && guest->conv.is_known) {
		clock->offset = host->tsc.offset;
		clock->scale = (long double)host->tsc.ratio /
			       (long double)(UINT64_C(1) << host->tsc.fraction_bits);
		return "the recorded TSC offset";
	}
	if (!ks_wall_clock_offset(host->session->header, &host_wall_ns) ||
	    !ks_wall_clock_offset(guest->session->header, &guest_wall_ns))
		return NULL;
	*clock = (struct ks_join_clock){ .offset = host_wall_ns - guest_wall_ns, .scale = 1 };
	return "the time of day of both machines";
}

static char *missing_link(const struct side *host, const struct side *guest, int32_t pid)
{
	if (!guest->conv.is_known)
		return ks_format(
			"%s does not tie its times to the TSC, as under kvmclock or -k; record "
			"both with -k mono, or boot the guest with no-kvmclock",
			guest->path);
	if (!host->conv.is_known)
		return ks_format("%s does not tie its times to the TSC; record both with -k mono",
				 host->path);
	return ks_format(
		"%s holds no TSC offset for VM %d; record it with `kvmscope record --vm` and "
		"debugfs mounted, or give OFFSET from /sys/kernel/debug/kvm/%d-*/vcpu0/tsc-offset",
		host->path, pid, pid);
}

static int settle_clock(struct ks_join_clock *clock, const struct side *host,
			const struct side *guest, const struct ks_join_options *options,
			struct ks_notes *notes, struct ks_error *err)
{
	const char *source = choose_clock(clock, host, guest, options);
	uint64_t from_ns = ks_join_host_time(clock, guest->first_ns);
	uint64_t to_ns = ks_join_host_time(clock, guest->last_ns);
	bool apart =
		from_ns && host->first_ns && (from_ns > host->last_ns || to_ns < host->first_ns);
	KS_AUTO_FREE char *missing = missing_link(host, guest, options->pid);

	if (!source && apart)
		return ks_fail(err, -ENODATA, "the guest's clock cannot be converted: %s", missing);
	if (source)
		ks_detail(notes, "the guest's clock is converted by %s", source);
	else
		ks_warn(notes, "the offset of the guest's clock is taken to be 0, as %s", missing);
	if (apart)
		ks_warn(notes,
			"the recordings do not overlap: by %s the guest's spans %.3f to %.3f s, "
			"and the "
			"host's %.3f to %.3f s; check the pid and the offset",
			source, (double)from_ns / 1e9, (double)to_ns / 1e9,
			(double)host->first_ns / 1e9, (double)host->last_ns / 1e9);
	if (!options->has_offset && host->tsc_varies && clock->guest.is_known)
		ks_warn(notes,
			"the VM's TSC offset changed, or differs between its vCPUs; the last one "
			"is used, so some of the guest's times are off");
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
	return settle_clock(&survey->clock, &host, &guest, options, notes, err);
}
