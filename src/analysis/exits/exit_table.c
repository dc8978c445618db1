#include "analysis/exits/exit_table.h"

void ks_exit_table_fini(struct ks_exit_table *table)
{
	KS_VEC_FOR_EACH(group, &table->groups) {
		KS_MAP_FOR_EACH(slot, &(*group)->by_key)
			ks_histogram_fini(&((struct ks_exit_tally *)slot->value)->durations);
		ks_map_fini(&(*group)->by_key);
		ks_map_fini(&(*group)->by_access);
	}
	free(table->groups.items);
	ks_map_fini(&table->by_identity);
	ks_interner_fini(&table->interned);
	ks_arena_fini(&table->arena);
	*table = (struct ks_exit_table){ .kind = table->kind };
}

struct ks_exit_group *ks_exit_table_add_group(struct ks_exit_table *table,
					      struct ks_exit_owner owner)
{
	struct ks_exit_group *group = KS_ARENA_NEW(&table->arena, struct ks_exit_group);

	group->owner = owner;
	KS_VEC_PUSH(&table->groups, group);
	return group;
}

struct ks_exit_group *ks_exit_table_site(struct ks_exit_table *table, struct ks_exit_owner owner,
					 const struct ks_exit_site *site)
{
	const char *symbol = ks_intern_string(&table->interned, site->symbol);
	const uint64_t identity[] = { ks_key_of_pair((uint32_t)owner.vm_pid, (uint32_t)owner.vcpu),
				      owner.vm_start_ns,
				      (uintptr_t)symbol,
				      (uintptr_t)site->mode,
				      site->ip,
				      site->access.space,
				      site->access.key };
	uint32_t number = ks_intern(&table->interned, identity, sizeof(identity));
	struct ks_exit_group *group = ks_map_get(&table->by_identity, number);

	if (!group) {
		group = ks_exit_table_add_group(table, owner);
		group->site = *site;
		group->site.symbol = symbol;
		ks_map_put(&table->by_identity, number, group);
	}
	group->owner.vm = ks_intern_string(&table->interned, owner.vm);
	return group;
}

void ks_exit_tally_merge(struct ks_exit_tally *sum, const struct ks_exit_tally *more)
{
	ks_histogram_merge(&sum->durations, &more->durations);
	sum->vmm_count += more->vmm_count;
	sum->vmm_ns += more->vmm_ns;
	sum->waiting_ns += more->waiting_ns;
	sum->sleeping_ns += more->sleeping_ns;
	sum->unsplit_ns += more->unsplit_ns;
}

void *ks_exit_table_add_key(struct ks_exit_table *table, struct ks_map *map, uint64_t key,
			    size_t size)
{
	void *value = ks_arena_alloc(&table->arena, size);

	ks_map_put(map, key, value);
	return value;
}
