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
	ks_map_fini(&table->by_owner);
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

struct ks_exit_group *ks_exit_table_group(struct ks_exit_table *table, struct ks_exit_owner owner)
{
	uint64_t key = ks_key_of_pair((uint32_t)owner.vm_pid, (uint32_t)owner.vcpu);
	struct ks_exit_group *group = ks_map_get(&table->by_owner, key);

	if (!group) {
		group = ks_exit_table_add_group(table, owner);
		ks_map_put(&table->by_owner, key, group);
	}
	group->owner = owner;
	return group;
}

void *ks_exit_table_add_key(struct ks_exit_table *table, struct ks_map *map, uint64_t key,
			    size_t size)
{
	void *value = ks_arena_alloc(&table->arena, size);

	ks_map_put(map, key, value);
	return value;
}
