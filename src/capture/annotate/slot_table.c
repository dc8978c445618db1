#include "capture/annotate/slot_table.h"

/* A slot's id has its address space above these bits. x86 repeats the slots in a second, for SMM.
 */
#define ID_BITS 16
/* Frame buffers have up to 512 MiB, and as a rule at most 64. */
#define LARGEST_FRAME_BUFFER_BYTES (UINT64_C(512) << 20)
#define USUAL_FRAME_BUFFER_BYTES (UINT64_C(64) << 20)

void ks_slot_table_fini(struct ks_slot_table *table)
{
	free(table->slots.items);
}

static int compare_slots(const void *left, const void *right)
{
	const struct ks_bpf_slot *a = left, *b = right;

	return KS_COMPARE(b->bytes, a->bytes) ?: KS_COMPARE(a->id, b->id);
}

/*
 * The RAM is measured against the most that the slots have ever held, because QEMU removes it for a
 * moment whenever the firmware changes the memory map. A device's BARs may hold more than the RAM.
 */
static uint64_t logged_ram_bytes(struct ks_slot_table *table)
{
	uint64_t all_bytes = 0, logged_bytes = 0;

	KS_VEC_FOR_EACH(slot, &table->slots) {
		all_bytes += slot->bytes;
		logged_bytes += slot->flags & KS_SLOT_LOGS_WRITES ? slot->bytes : 0;
	}
	table->most_bytes = KS_MAX(table->most_bytes, all_bytes);
	if (table->is_partial && logged_bytes <= USUAL_FRAME_BUFFER_BYTES)
		return 0;
	return logged_bytes > KS_MIN(table->most_bytes / 2, LARGEST_FRAME_BUFFER_BYTES)
		       ? logged_bytes
		       : 0;
}

static enum ks_dirty_log_action set_slot(struct ks_slot_table *table, const struct ks_bpf_slot *set)
{
	bool was_logged = table->logged_bytes;

	KS_VEC_KEEP(slot, &table->slots, slot->id != set->id);
	if (set->bytes && !(set->flags & KS_SLOT_IS_READ_ONLY))
		KS_VEC_PUSH(&table->slots, *set);
	KS_VEC_SORT(&table->slots, compare_slots);
	table->has_changed = true;
	table->logged_bytes = logged_ram_bytes(table);
	if (was_logged == (table->logged_bytes != 0))
		return 0;
	return was_logged ? KS_DIRTY_LOG_ENDS : KS_DIRTY_LOG_BEGINS;
}

enum ks_dirty_log_action ks_slot_table_apply(struct ks_slot_table *table,
					     const struct ks_bpf_slot_event *event)
{
	if (event->slot.id >> ID_BITS)
		return 0;
	if (event->action == KS_SLOT_FOUND || event->action == KS_SLOT_SET)
		return set_slot(table, &event->slot);
	if (!table->logged_bytes)
		return 0;
	if (event->action == KS_SLOT_RINGS_READ)
		return KS_DIRTY_RINGS_READ;
	/* A round reads the log of every slot once, so the largest stands for all. */
	KS_VEC_FOR_EACH(slot, &table->slots)
		if (slot->flags & KS_SLOT_LOGS_WRITES)
			return slot->id == event->slot.id ? KS_DIRTY_LOG_READ : 0;
	return 0;
}

bool ks_slot_table_take_ram(struct ks_slot_table *table, struct ks_bpf_ram *ram)
{
	if (!table->has_changed)
		return false;
	table->has_changed = false;
	*ram = (struct ks_bpf_ram){ 0 };
	for (size_t i = 0; i < KS_MIN(table->slots.len, KS_BPF_RAM_RANGES); i++) {
		ram->ranges[i].hva = table->slots.items[i].hva;
		ram->ranges[i].bytes = table->slots.items[i].bytes;
	}
	return true;
}
