#include "analysis/profile/missing_tasks.h"

#include <inttypes.h>

/* More than one sample in so many is worth a warning, as in the recorder. */
#define TOLERATED_ONE_IN 20

struct tally {
	const struct ks_machine *vm;
	uint64_t all, missing;
};

/* A tracepoint never has a guest's task, and a guest's own perf always has. */
static bool may_have_task_from_ram(const struct ks_exec_context *ctx)
{
	return ctx->guest && ctx->attr->perf.type != PERF_TYPE_TRACEPOINT && !ctx->attr->from_guest;
}

static void note(struct ks_session *session, const struct tally *tally)
{
	/* Where no sample has a task, the recording itself gives the reason. */
	if (!tally->missing || tally->missing == tally->all)
		return;
	ks_notes_add(session->notes,
		     tally->missing > tally->all / TOLERATED_ONE_IN ? KS_NOTE_WARNING
								    : KS_NOTE_DETAIL,
		     "%" PRIu64 " of %" PRIu64 " samples of VM %s have no task or stack, so its "
		     "tasks' shares are too low",
		     tally->missing, tally->all, ks_machine_name(session->machines, tally->vm));
}

void ks_note_missing_tasks(const struct ks_profile *profile, unsigned int details)
{
	struct ks_session *session = ks_profile_session(profile);

	if (!session->header->format_version || !(details & KS_BY_GUEST_TASK) ||
	    details & KS_POOL_PROCESSES)
		return;

	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_map) by_vm = { 0 };
	KS_VEC(struct tally *) tallies = { 0 };

	KS_VEC_FOR_EACH(entry, ks_profile_entries(profile)) {
		const struct ks_exec_context *ctx = entry->ctx;

		if (!may_have_task_from_ram(ctx))
			continue;

		struct tally *tally = ks_map_get(&by_vm, (uintptr_t)ctx->guest);

		if (!tally) {
			tally = KS_ARENA_NEW(&arena, struct tally);
			tally->vm = ctx->guest;
			ks_map_put(&by_vm, (uintptr_t)ctx->guest, tally);
			KS_VEC_PUSH(&tallies, tally);
		}
		tally->all += entry->samples;
		tally->missing += ctx->guest_comm ? 0 : entry->samples;
	}
	KS_VEC_FOR_EACH(tally, &tallies)
		note(session, *tally);
	free(tallies.items);
}
