#include "capture/totals/exit_bpf.h"

#include <bpf/bpf.h>
#include <math.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/kvm_btf.h"
#include "capture/host/process.h"
#include "capture/totals/exit_hooks.h"
#include "exits.skel.h"

/* A vCPU has about fifteen kinds of exit in a second, and a CPU seldom more than eight vCPUs. */
#define ROWS_PER_CPU 128
#define MIN_DEFAULT_ROWS 4096
#define ROWS_FACTOR_FOR_SITES 4
#define MAX_DEFAULT_ROWS 65536
/* With a third of the slots in use, one new thread in forty million finds no free one. */
#define SLOTS_PER_CPU 256
#define MIN_SLOTS 8192

struct ks_exit_bpf {
	struct exits_bpf *skeleton;
	struct ring_buffer *slow_exits;
	int indexes[2]; /* the maps of odd and even epochs */
	int task_fd;	/* borrowed */
	size_t key_size;
	const union ks_bpf_exit_slot *slots; /* mapped; or NULL */
	uint32_t slot_count;
	uint64_t max_rows;
	struct ks_ints links;
	struct ks_ints skippable;    /* the programs that the kernel may skip */
	struct ks_exit_batch *batch; /* set during ks_exit_bpf_take() */
	uint64_t now_ns;
	uint32_t taken_epoch;
	int read_error;

	/* The kernel's counts, as of the last batch. */
	uint64_t map_full_events, skipped_events, unlisted_slow_exits;
};

static void unload(struct ks_exit_bpf *bpf)
{
	ks_bpf_detach_all(&bpf->links);
	bpf->skippable.len = 0;
	exits_bpf__destroy(KS_TAKE(bpf->skeleton));
}

void ks_exit_bpf_free(struct ks_exit_bpf *bpf)
{
	if (!bpf)
		return;
	ring_buffer__free(bpf->slow_exits);
	if (bpf->slots)
		munmap((void *)bpf->slots, bpf->slot_count * sizeof(*bpf->slots));
	unload(bpf);
	ks_auto_close(&bpf->indexes[0]);
	ks_auto_close(&bpf->indexes[1]);
	ks_ints_fini(&bpf->links);
	ks_ints_fini(&bpf->skippable);
	free(bpf);
}

/* ---- Reading ---- */

static struct ks_exit_thread thread_of(const struct ks_bpf_exit_owner *owner, int32_t tid)
{
	return (struct ks_exit_thread){ owner->pid, tid, owner->vcpu, owner->first_ns };
}

static uint64_t bucket_start_ns(uint32_t bucket)
{
	uint32_t octave = bucket >> KS_BPF_EXIT_BUCKET_BITS, shift = octave ? octave - 1 : 0;

	return (uint64_t)(bucket - (shift << KS_BPF_EXIT_BUCKET_BITS))
	       << (shift + KS_BPF_EXIT_UNIT_BITS);
}

static struct ks_histogram durations_of(const struct ks_bpf_exit_row *row)
{
	struct ks_histogram durations = {
		.sum = row->sum_ns,
		.min = row->min_ns,
		.max = row->max_ns,
		.sum_of_squares = (double)row->squares +
				  ldexp((double)row->coarse_squares, 2 * KS_BPF_COARSE_BITS),
	};

	for (uint32_t i = 0; i < KS_BPF_EXIT_BUCKETS; i++) {
		if (!row->buckets[i])
			continue;

		/* The last bucket also holds every longer duration. */
		uint64_t middle_ns = i + 1 < KS_BPF_EXIT_BUCKETS
					     ? (bucket_start_ns(i) + bucket_start_ns(i + 1)) / 2
					     : row->max_ns;
		uint32_t bucket =
			ks_histogram_bucket(KS_MIN(KS_MAX(middle_ns, row->min_ns), row->max_ns));

		ks_histogram_cover(&durations, bucket);
		durations.buckets[bucket - durations.first] += row->buckets[i];
		durations.count += row->buckets[i];
	}
	return durations;
}

static void take_row(void *context, const void *stored_key, const void *value)
{
	struct ks_exit_bpf *bpf = context;
	uint32_t index = ks_bpf_exit_row_index(*(const uint32_t *)value, bpf->taken_epoch);
	struct ks_bpf_exit_key key = { 0 };
	struct ks_bpf_exit_row copy, *row = &copy;

	memcpy(&key, stored_key, bpf->key_size);
	/* A key with no thread only claims a row. */
	if (!key.tid)
		return;
	if (bpf_map_lookup_elem(bpf_map__fd(bpf->skeleton->maps.rows), &index, row)) {
		bpf->read_error = ks_errno();
		return;
	}
	KS_VEC_PUSH(
		&bpf->batch->rows,
		(struct ks_exit_row){ thread_of(&row->owner, key.tid), key.key, key.ip,
				      (struct ks_access){ (enum ks_space)key.space, key.access },
				      durations_of(row), row->vmm_count, row->vmm_ns, key.has_task,
				      .guest_pid = key.guest_pid });
	memcpy(bpf->batch->rows.items[bpf->batch->rows.len - 1].comm, key.comm,
	       sizeof(key.comm) - 1);
}

static struct ks_thread_exit exit_of(const struct ks_bpf_exit_thread *thread, uint64_t time_ns)
{
	return (struct ks_thread_exit){ thread_of(&thread->owner, thread->at.tid), thread->at.key,
					thread->start_ns, time_ns, thread->to_vmm };
}

static void take_open_exits(const struct ks_exit_bpf *bpf)
{
	for (const union ks_bpf_exit_slot *slot = bpf->slots; slot < bpf->slots + bpf->slot_count;
	     slot++) {
		uint64_t start_ns = __atomic_load_n(&slot->thread.start_ns, __ATOMIC_ACQUIRE);

		if (!start_ns || start_ns + KS_OPEN_EXIT_NS > bpf->now_ns)
			continue;

		struct ks_bpf_exit_thread thread = slot->thread;

		/* The kernel may have skipped our program when the thread ended. */
		if (tgkill(thread.owner.pid, thread.at.tid, 0) && errno == ESRCH)
			continue;
		/* The exit may have ended while it was copied. */
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (thread.has_key &&
		    __atomic_load_n(&slot->thread.start_ns, __ATOMIC_RELAXED) == start_ns)
			KS_VEC_PUSH(&bpf->batch->open, exit_of(&thread, bpf->now_ns - start_ns));
	}
}

/* Stops at the first exit that ended after the batch, so that a flood cannot keep us here. */
static int take_slow_exit(void *context, void *data, size_t size KS_UNUSED)
{
	struct ks_exit_bpf *bpf = context;
	const struct ks_bpf_slow_exit *slow = data;

	KS_VEC_PUSH(&bpf->batch->slow, exit_of(&slow->thread, slow->time_ns));
	return slow->thread.start_ns + slow->time_ns > bpf->now_ns ? -EAGAIN : 0;
}

static uint64_t skipped_events(const struct ks_exit_bpf *bpf)
{
	uint64_t count = 0;

	KS_VEC_FOR_EACH(program, &bpf->skippable)
		count += ks_bpf_skipped_runs(*program);
	return count;
}

static uint64_t growth(uint64_t *known, uint64_t now)
{
	uint64_t before = *known;

	*known = KS_MAX(now, before);
	return *known - before;
}

/* The update returns only when every program that was running has ended. */
static int put_index(const struct ks_exit_bpf *bpf, uint32_t half, struct ks_error *err)
{
	if (bpf_map_update_elem(bpf_map__fd(bpf->skeleton->maps.indexes), &half,
				&bpf->indexes[half], BPF_ANY))
		return ks_fail(err, ks_errno(), "cannot swap the BPF maps: %m");
	return 0;
}

bool ks_exit_bpf_is_filling(const struct ks_exit_bpf *bpf)
{
	const volatile __auto_type counts = bpf->skeleton->bss;

	return counts->rows_taken[counts->epoch & 1] > bpf->max_rows / 2;
}

int ks_exit_bpf_take(struct ks_exit_bpf *bpf, struct ks_exit_batch *out, struct ks_error *err)
{
	const volatile __auto_type counts = bpf->skeleton->bss;
	uint32_t idle = counts->epoch & 1;

	bpf->batch = out;
	bpf->now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	bpf->taken_epoch = __atomic_fetch_add(&counts->epoch, 1, __ATOMIC_SEQ_CST);
	KS_TRY(put_index(bpf, idle, err));
	KS_TRY(ks_bpf_read_map(bpf->indexes[idle], bpf->key_size, sizeof(uint32_t), true, take_row,
			       bpf, err));
	if (bpf->read_error)
		return ks_fail(err, bpf->read_error, "cannot read a BPF map: %s; try --no-bpf",
			       strerror(-bpf->read_error));
	counts->rows_taken[idle] = 0;
	take_open_exits(bpf);
	if (bpf->slow_exits)
		ring_buffer__consume(bpf->slow_exits);
	out->unlisted_slow = growth(&bpf->unlisted_slow_exits, counts->unlisted_slow_exits);
	out->map_full_events = growth(&bpf->map_full_events, counts->map_full_events);
	out->lost_events = out->map_full_events + growth(&bpf->skipped_events, skipped_events(bpf));
	return 0;
}

/* ---- Starting ---- */

static uint64_t cpu_count(void)
{
	return (uint64_t)KS_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

/* The maps are preallocated, so that no BPF program has to allocate. */
static int make_indexes(struct ks_exit_bpf *bpf, const struct ks_exit_request *request,
			struct ks_error *err)
{
	bool by_site = request->by_ip || request->by_access;
	uint64_t default_rows = KS_MAX(cpu_count() * ROWS_PER_CPU, MIN_DEFAULT_ROWS) *
				(by_site || request->kind->space ? ROWS_FACTOR_FOR_SITES : 1);

	bpf->max_rows = request->max_rows ?: KS_MIN(default_rows, MAX_DEFAULT_ROWS);
	bpf->key_size = request->by_task ? sizeof(struct ks_bpf_exit_key)
			: by_site	 ? offsetof(struct ks_bpf_exit_key, has_task)
					 : offsetof(struct ks_bpf_exit_key, ip);
	for (size_t i = 0; i < KS_ARRAY_LEN(bpf->indexes); i++) {
		bpf->indexes[i] =
			bpf_map_create(BPF_MAP_TYPE_HASH, "exit_index", (uint32_t)bpf->key_size,
				       sizeof(uint32_t), 2 * (uint32_t)bpf->max_rows, NULL);
		if (bpf->indexes[i] < 0)
			return ks_bpf_explain(bpf->indexes[i], err);
	}
	return 0;
}

static int attach_raw(struct ks_exit_bpf *bpf, const struct bpf_program *program, const char *event,
		      struct ks_error *err)
{
	int link = bpf_raw_tracepoint_open(event, bpf_program__fd(program));

	if (link < 0)
		return ks_fail(err, link, "BPF cannot be attached to %s: %m", event);
	KS_VEC_PUSH(&bpf->links, link);
	return 0;
}

static int attach_hook(struct ks_exit_bpf *bpf, const struct bpf_program *program,
		       const struct ks_hook_event *event, struct ks_error *err)
{
	KS_VEC_PUSH(&bpf->skippable, bpf_program__fd(program));
	if (!event->needs_record)
		return attach_raw(bpf, program, event->name, err);

	int link = ks_bpf_attach_tracepoint(bpf_program__fd(program), event->id, err);

	KS_TRY(link);
	KS_VEC_PUSH(&bpf->links, link);
	return 0;
}

static bool is_plain(const struct ks_exit_bpf *bpf, const struct ks_exit_hooks *hooks)
{
	return bpf->key_size == offsetof(struct ks_bpf_exit_key, ip) && !hooks->setup.slow_ns;
}

static bool is_plain_entry(const struct ks_exit_hooks *hooks, size_t i)
{
	const struct ks_bpf_hook *hook = &hooks->setup.hooks[i];

	return hook->is_entry && !hook->shared && hook->steps == KS_INTERVAL_END &&
	       !hooks->events[i].needs_record;
}

/* With @may_cast, it may use a program that needs Linux 6.2. */
static int load(struct ks_exit_bpf *bpf, const struct ks_exit_hooks *hooks, bool may_cast,
		struct ks_notes *notes, struct ks_error *err)
{
	KS_SCOPED(ks_kvm_btf) btf;

	ks_kvm_btf_init(&btf);

	struct exits_bpf *skeleton = bpf->skeleton = exits_bpf__open_opts(&btf.options);

	if (!skeleton)
		return ks_fail(err, ks_errno(), "the BPF program cannot be opened: %m");

	const __auto_type all = &skeleton->progs;
	struct bpf_program *programs[KS_BPF_HOOKS] = { all->on_event_0, all->on_event_1,
						       all->on_event_2, all->on_event_3,
						       all->on_event_4, all->on_event_5,
						       all->on_event_6, all->on_event_7 };
	struct bpf_program *x86_exit =
		may_cast && hooks->setup.x86_exit.shared == KS_SHARED_x86_exit
			? all->on_plain_x86_exit
			: all->on_x86_exit;

	skeleton->rodata->setup = hooks->setup;
	skeleton->rodata->setup.slot_mask = bpf->slot_count - 1;
	skeleton->rodata->setup.max_rows = (uint32_t)bpf->max_rows;
	if (hooks->setup.by_task && bpf_map__reuse_fd(skeleton->maps.exit_threads, bpf->task_fd))
		return ks_fail(err, ks_errno(), "cannot share the BPF map of tasks: %m");
	bpf_map__set_inner_map_fd(skeleton->maps.indexes, bpf->indexes[0]);
	bpf_map__set_max_entries(skeleton->maps.rows, 2 * (uint32_t)bpf->max_rows);
	bpf_map__set_max_entries(skeleton->maps.slots, bpf->slot_count);
	bpf_map__set_max_entries(skeleton->maps.claims, bpf->slot_count);
	bpf_program__set_autoload(all->on_x86_exit, false);
	bpf_program__set_autoload(all->on_plain_x86_exit, false);
	bpf_program__set_autoload(all->on_plain_entry, false);
	bpf_program__set_autoload(x86_exit, hooks->uses_x86_exit);
	for (size_t i = 0; i < KS_BPF_HOOKS; i++) {
		if (is_plain(bpf, hooks) && is_plain_entry(hooks, i)) {
			bpf_program__set_autoload(programs[i], false);
			programs[i] = all->on_plain_entry;
		}
		bpf_program__set_autoload(programs[i], i < hooks->count);
		if (hooks->events[i].needs_record)
			bpf_program__set_type(programs[i], BPF_PROG_TYPE_TRACEPOINT);
	}

	KS_TRY(ks_bpf_load(skeleton->skeleton, notes, err));
	KS_TRY(put_index(bpf, 0, err));
	KS_TRY(put_index(bpf, 1, err));
	KS_TRY(attach_raw(bpf, all->on_thread_end, "sched_process_exit", err));
	KS_TRY(attach_raw(bpf, all->on_exit_to_vmm, "kvm_userspace_exit", err));
	if (hooks->uses_x86_exit)
		KS_TRY(attach_raw(bpf, x86_exit, "kvm_exit", err));
	for (size_t i = 0; i < hooks->count; i++)
		KS_TRY(attach_hook(bpf, programs[i], &hooks->events[i], err));
	return 0;
}

static int load_best(struct ks_exit_bpf *bpf, const struct ks_exit_request *request,
		     struct ks_notes *notes, struct ks_error *err)
{
	struct ks_exit_hooks hooks;

	KS_TRY(ks_exit_hooks_plan(&hooks, request, true, err));

	int ret = load(bpf, &hooks, ks_kernel_is_at_least(6, 2), notes, err);

	if (!ret || !hooks.uses_x86_exit)
		return ret;
	unload(bpf);
	ks_detail(notes, "KVM's back end is not as BPF expects; trying with kvm_exit's record");
	KS_TRY(ks_exit_hooks_plan(&hooks, request, false, err));
	return load(bpf, &hooks, false, notes, err);
}

int ks_exit_bpf_open(const struct ks_exit_request *request, struct ks_notes *notes,
		     struct ks_exit_bpf **out, struct ks_error *err)
{
	KS_AUTO(ks_exit_bpf) bpf = KS_NEW(struct ks_exit_bpf);

	bpf->indexes[0] = bpf->indexes[1] = -1;
	bpf->task_fd = request->task_fd;
	if (!ks_sees_host_pids())
		return ks_fail(
			err, -ENOTSUP,
			"BPF sees the host's pids, which differ from those of this pid namespace");
	KS_TRY(make_indexes(bpf, request, err));
	for (bpf->slot_count = MIN_SLOTS; bpf->slot_count < cpu_count() * SLOTS_PER_CPU;)
		bpf->slot_count *= 2;
	KS_TRY(load_best(bpf, request, notes, err));

	void *slots = mmap(NULL, bpf->slot_count * sizeof(*bpf->slots), PROT_READ, MAP_SHARED,
			   bpf_map__fd(bpf->skeleton->maps.slots), 0);

	if (slots == MAP_FAILED)
		return ks_bpf_explain(ks_errno(), err);
	bpf->slots = slots;
	if (request->slow_ns) {
		bpf->slow_exits = ring_buffer__new(bpf_map__fd(bpf->skeleton->maps.slow_exits),
						   take_slow_exit, bpf, NULL);
		if (!bpf->slow_exits)
			return ks_bpf_explain(ks_errno(), err);
	}
	__atomic_store_n(&bpf->skeleton->bss->started, true, __ATOMIC_RELEASE);
	*out = KS_TAKE(bpf);
	return 0;
}
