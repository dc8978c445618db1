#include "cli/options/aux_options.h"

#include "base/text.h"
#include "cli/options/values.h"

#define MAX_SNAPSHOT_BYTES ((uint64_t)4 << 30)

/* "[e][SIZE]" */
static int parse_snapshot(void *member, const char *text, struct ks_error *err)
{
	struct ks_aux_options *aux = member;
	const char *size = text + (*text == 'e');

	aux->takes_snapshots = true;
	aux->snapshot_at_end = *text == 'e';
	aux->snapshot_bytes = 0;
	if (!*size || ((ks_parse_u64(size, 0, &aux->snapshot_bytes) ||
			ks_parse_quantity(size, KS_UNIT_SIZE, &aux->snapshot_bytes)) &&
		       aux->snapshot_bytes <= MAX_SNAPSHOT_BYTES))
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not e, a size up to 4G, or both, as in -Se1M", text);
}

const struct ks_option ks_aux_trace_options[] = {
	KS_OPT_HEADING("Hardware traces, by -e intel_pt//, arm_spe// or cs_etm//"),
	KS_OPT_PARSER(parse_snapshot, .name = "snapshot", .letter = 'S', .value = "[e][SIZE]",
		      .bare = "", .attached = true,
		      .help = "write only the latest trace, at SIGUSR2; with e, also at the end"),
	KS_OPT(struct ks_aux_options, kcore, .name = "kcore",
	       .help = "write a folder that also holds the kernel's code, for perf's decoder"),
	{ 0 },
};

int ks_aux_options_check(const struct ks_record_args *args, bool output_is_stream,
			 struct ks_error *err)
{
	if (args->aux.kcore && output_is_stream)
		return ks_fail(err, -EINVAL, "--kcore makes a folder, so -o has to name one");
	if (args->aux.kcore && (args->series.switches || ks_series_keeps_window(&args->series)))
		return ks_fail(err, -EINVAL,
			       "--kcore makes one recording, from the start; leave out "
			       "--switch-output, --keep and --overwrite");
	return 0;
}

/* With this, JIT compilers date their jitdump files by the TSC, which is the trace's clock. */
void ks_aux_set_environment(const struct ks_strings *events)
{
	KS_VEC_FOR_EACH(text, events)
		if (strstr(*text, "intel_pt"))
			setenv("JITDUMP_USE_ARCH_TIMESTAMP", "1", true);
}
