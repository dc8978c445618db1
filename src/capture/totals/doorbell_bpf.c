#include "capture/totals/doorbell_bpf.h"

#include <sys/utsname.h>

#include "base/map.h"
#include "base/text.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/bpf/doorbell_maps.h"
#include "doorbells.skel.h"
#include "kvm/arch/arch.h"

/* A thread of another process is a backend if it was woken by one in so many writes. */
#define MAX_WRITES_PER_WAKE 10

struct ks_doorbell_bpf {
	struct doorbells_bpf *skeleton;
	enum ks_space mmio_space;
};

struct taken_row {
	struct ks_bpf_doorbell_key key;
	struct ks_bpf_doorbell_row row;
};

struct taken_rows {
	struct taken_row *items;
	size_t len, cap;
};

static void taken_rows_fini(struct taken_rows *rows)
{
	free(rows->items);
}

void ks_doorbell_bpf_free(struct ks_doorbell_bpf *bpf)
{
	if (bpf)
		doorbells_bpf__destroy(bpf->skeleton);
	free(bpf);
}

int ks_doorbell_bpf_open(struct ks_notes *notes, struct ks_doorbell_bpf **out, struct ks_error *err)
{
	KS_AUTO(ks_doorbell_bpf) bpf = KS_NEW(struct ks_doorbell_bpf);
	const struct ks_kvm_arch *arch;
	const struct ks_kvm_kind *mmio;
	struct utsname here;

	uname(&here);
	KS_TRY(ks_kvm_arch_find(here.machine, &arch, err));
	KS_TRY(ks_kvm_kind_find(arch, "mmio", &mmio, err));
	bpf->mmio_space = mmio->space;
	bpf->skeleton = doorbells_bpf__open();
	if (!bpf->skeleton)
		return ks_bpf_explain(-errno, err);

	const __auto_type programs = &bpf->skeleton->progs;

	bpf_program__set_autoload(programs->on_fast_mmio, arch == &ks_kvm_x86);
	bpf_program__set_autoload(programs->on_port, arch == &ks_kvm_x86);
	bpf_program__set_autoload(programs->on_msi, arch == &ks_kvm_x86);
	KS_TRY(ks_bpf_load(bpf->skeleton->skeleton, notes, err));
	KS_TRY(ks_bpf_attach(bpf->skeleton->skeleton, notes, err));
	*out = KS_TAKE(bpf);
	return 0;
}

static void take_row(void *context, const void *key, const void *value)
{
	struct taken_row *taken = KS_VEC_ADD((struct taken_rows *)context);

	memcpy(&taken->key, key, sizeof(taken->key));
	memcpy(&taken->row, value, sizeof(taken->row));
	taken->row.woken_comm[sizeof(taken->row.woken_comm) - 1] = '\0';
}

/* BPF cannot tell that a wake-up came from an interrupt, which may be for any task of the host. */
static bool is_stray_wake(const struct taken_row *taken, const struct ks_map *writes)
{
	const struct taken_row *all =
		ks_map_get(writes, ks_hash_pair(taken->key.what, taken->key.tid));

	if (!taken->key.woken_tid || taken->row.woken_pid == taken->row.pid ||
	    ks_starts_with(taken->row.woken_comm, "vhost-"))
		return false;
	return !all || taken->row.count < 2 ||
	       all->row.count > MAX_WRITES_PER_WAKE * taken->row.count;
}

static struct ks_doorbell_total total_of(const struct ks_doorbell_bpf *bpf,
					 const struct taken_row *taken)
{
	uint64_t kind = taken->key.what % (1 << KS_BPF_ADDRESS_SHIFT);
	const enum ks_space spaces[] = { [KS_BPF_MMIO] = bpf->mmio_space,
					 [KS_BPF_FAST_MMIO] = bpf->mmio_space,
					 [KS_BPF_PORT] = KS_SPACE_PORT,
					 [KS_BPF_MSI] = KS_SPACE_NONE };
	struct ks_doorbell_total total = {
		.pid = (int32_t)taken->row.pid,
		.tid = (int32_t)taken->key.tid,
		.count = taken->row.count,
		.access = { spaces[kind],
			    ks_access_key(taken->key.what >> KS_BPF_ADDRESS_SHIFT, true) },
		.is_fast = kind == KS_BPF_FAST_MMIO,
		.woken_tid = (int32_t)taken->key.woken_tid,
	};

	memcpy(total.woken_comm, taken->row.woken_comm, sizeof(total.woken_comm));
	return total;
}

int ks_doorbell_bpf_take(struct ks_doorbell_bpf *bpf, struct ks_doorbell_totals *out,
			 struct ks_error *err)
{
	KS_SCOPED(taken_rows) rows = { 0 };
	KS_SCOPED(ks_map) writes = { 0 };

	KS_TRY(ks_bpf_read_map(bpf_map__fd(bpf->skeleton->maps.rows),
			       sizeof(struct ks_bpf_doorbell_key),
			       sizeof(struct ks_bpf_doorbell_row), true, take_row, &rows, err));
	KS_VEC_FOR_EACH(taken, &rows)
		if (!taken->key.woken_tid)
			ks_map_put(&writes, ks_hash_pair(taken->key.what, taken->key.tid), taken);
	KS_VEC_FOR_EACH(taken, &rows)
		if (!is_stray_wake(taken, &writes))
			KS_VEC_PUSH(out, total_of(bpf, taken));
	return 0;
}

uint64_t ks_doorbell_bpf_lost_events(const struct ks_doorbell_bpf *bpf)
{
	return bpf->skeleton->bss->map_full_events;
}
