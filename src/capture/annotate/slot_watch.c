#include "capture/annotate/slot_watch.h"

#include <bpf/bpf.h>

#include "base/file.h"
#include "capture/annotate/slot_table.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/kvm_btf.h"
#include "capture/host/process.h"
#include "memory.skel.h"

#if defined(__x86_64__)
#define MADVISE_WRAPPER "__x64_sys_madvise"
#elif defined(__aarch64__)
#define MADVISE_WRAPPER "__arm64_sys_madvise"
#else
#define MADVISE_WRAPPER ""
#endif

struct ks_slot_watch {
	struct memory_bpf *skeleton;
	struct ring_buffer *ring;
	bool knows_old_slots;
	struct ks_map tables; /* by pid */
	struct ks_dirty_log_events events;
};

static void free_table(struct ks_slot_table *table)
{
	ks_slot_table_fini(table);
	free(table);
}

void ks_slot_watch_free(struct ks_slot_watch *watch)
{
	if (!watch)
		return;
	ring_buffer__free(watch->ring);
	memory_bpf__destroy(watch->skeleton);
	KS_MAP_FOR_EACH(slot, &watch->tables)
		free_table(slot->value);
	ks_map_fini(&watch->tables);
	free(watch->events.items);
	free(watch);
}

static int take_event(void *context, void *data, size_t size KS_UNUSED)
{
	struct ks_slot_watch *watch = context;
	const struct ks_bpf_slot_event *event = data;
	struct ks_slot_table *table = ks_map_get(&watch->tables, (uint32_t)event->pid);
	struct ks_dirty_log_event out = { event->time_ns, { event->pid, .tid = event->tid } };

	if (!table) {
		table = KS_NEW(struct ks_slot_table);
		table->is_partial = !watch->knows_old_slots;
		ks_map_put(&watch->tables, (uint32_t)event->pid, table);
	}
	out.chunk.action = (uint8_t)ks_slot_table_apply(table, event);
	out.chunk.logged_bytes = table->logged_bytes;
	if (out.chunk.action && event->action != KS_SLOT_FOUND)
		KS_VEC_PUSH(&watch->events, out);
	return 0;
}

const struct ks_dirty_log_events *ks_slot_watch_collect(struct ks_slot_watch *watch)
{
	const __auto_type maps = &watch->skeleton->maps;

	watch->events.len = 0;
	ring_buffer__consume(watch->ring);
	KS_MAP_FOR_EACH(slot, &watch->tables) {
		struct ks_slot_table *table = slot->value;
		int32_t pid = (int32_t)slot->key;
		struct ks_bpf_ram ram;

		if (!ks_slot_table_take_ram(table, &ram))
			continue;
		bpf_map_update_elem(bpf_map__fd(maps->advice), &pid, &(struct ks_bpf_advice){ 0 },
				    BPF_NOEXIST);
		bpf_map_update_elem(bpf_map__fd(maps->rams), &pid, &ram, BPF_ANY);
	}
	return &watch->events;
}

static int load(struct ks_slot_watch *watch, struct ks_notes *notes, struct ks_error *err)
{
	KS_SCOPED(ks_kvm_btf) btf;

	ks_kvm_btf_init(&btf);
	memory_bpf__destroy(watch->skeleton);
	watch->skeleton = memory_bpf__open_opts(&btf.options);
	if (!watch->skeleton)
		return ks_fail(err, ks_errno(), "the BPF program cannot be opened: %m");
	watch->skeleton->rodata->page_shift = (uint32_t)__builtin_ctz((unsigned int)getpagesize());
	bpf_program__set_autoload(watch->skeleton->progs.list_slots, watch->knows_old_slots);
	KS_TRY(ks_bpf_load(watch->skeleton->skeleton, notes, err));
	return ks_bpf_attach(watch->skeleton->skeleton, notes, err);
}

static int probe(struct bpf_link **link, const struct bpf_program *program, const char *function,
		 struct ks_error *err)
{
	*link = bpf_program__attach_kprobe(program, false, function);
	return *link ? 0 : ks_fail(err, ks_errno(), "no kprobe can be put on %s: %m", function);
}

/* The program writes no output, and the kernel pauses after each million files. */
static bool list_old_slots(const struct ks_slot_watch *watch)
{
	KS_AUTO_CLOSE int fd = bpf_iter_create(bpf_link__fd(watch->skeleton->links.list_slots));
	char nothing;

	while (fd >= 0 && read(fd, &nothing, 1) < 0)
		if (errno != EAGAIN && errno != EINTR)
			return false;
	return fd >= 0;
}

int ks_slot_watch_open(struct ks_notes *notes, struct ks_slot_watch **out, struct ks_error *err)
{
	KS_AUTO(ks_slot_watch) watch = KS_NEW(struct ks_slot_watch);

	if (!*MADVISE_WRAPPER)
		return ks_fail(err, -ENOTSUP, "this is supported only on x86-64 and arm64 hosts");
	/* KVM's own structs have no BTF before Linux 5.11. The kprobes need none. */
	watch->knows_old_slots = true;
	if (load(watch, notes, err)) {
		watch->knows_old_slots = false;
		KS_TRY(load(watch, notes, err));
	}

	struct memory_bpf *bpf = watch->skeleton;

	KS_TRY(probe(&bpf->links.on_vm_ioctl, bpf->progs.on_vm_ioctl, "kvm_vm_ioctl", err));
	KS_TRY(probe(&bpf->links.on_madvise, bpf->progs.on_madvise, MADVISE_WRAPPER, err));
	watch->ring = ring_buffer__new(bpf_map__fd(bpf->maps.events), take_event, watch, NULL);
	if (!watch->ring)
		return ks_bpf_explain(ks_errno(), err);
	watch->knows_old_slots = watch->knows_old_slots && list_old_slots(watch);
	ks_slot_watch_collect(watch);
	*out = KS_TAKE(watch);
	return 0;
}

bool ks_slot_watch_knows_old_slots(const struct ks_slot_watch *watch)
{
	return watch->knows_old_slots;
}

uint64_t ks_slot_watch_logged_bytes(const struct ks_slot_watch *watch, int32_t pid)
{
	const struct ks_slot_table *table = ks_map_get(&watch->tables, (uint32_t)pid);

	return table ? table->logged_bytes : 0;
}

struct ks_bpf_advice ks_slot_watch_advice(const struct ks_slot_watch *watch, int32_t pid)
{
	struct ks_bpf_advice totals = { 0 };

	bpf_map_lookup_elem(bpf_map__fd(watch->skeleton->maps.advice), &pid, &totals);
	return totals;
}

void ks_slot_watch_prune(struct ks_slot_watch *watch, const struct ks_vms *vms)
{
	KS_SCOPED(ks_ints) ended = { 0 };

	/* A VM that is not listed may be too new for that. */
	KS_MAP_FOR_EACH(slot, &watch->tables) {
		int32_t pid = (int32_t)slot->key;
		const struct ks_vm *vm = ks_vms_find(vms, pid);

		if ((!vm || vm->ended) && ks_process_of_thread(pid) != pid)
			KS_VEC_PUSH(&ended, pid);
	}
	KS_VEC_FOR_EACH(pid, &ended) {
		bpf_map_delete_elem(bpf_map__fd(watch->skeleton->maps.rams), pid);
		bpf_map_delete_elem(bpf_map__fd(watch->skeleton->maps.advice), pid);
		free_table(ks_map_remove(&watch->tables, (uint32_t)*pid));
	}
}

uint64_t ks_slot_watch_dropped_events(const struct ks_slot_watch *watch)
{
	return watch->skeleton->bss->dropped_events;
}
