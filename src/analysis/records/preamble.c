#include "analysis/records/preamble.h"

#include "perfdata/format/describe.h"

void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology)
{
	KS_SCOPED(ks_header_lines) lines = { 0 };

	ks_header_describe(header, topology, &lines);
	ks_section_heading(section, "# ========");
	KS_VEC_FOR_EACH(line, &lines)
		ks_section_heading(section, "# %s : %s", line->label, line->text);
	ks_section_heading(section, "# ========");
}

void ks_preamble_lost_events(struct ks_section *section, const struct ks_recording *recording)
{
	ks_section_fact(section, "lost_events", NULL, KS_COUNT,
			ks_number_if(ks_recording_is_at_end(recording),
				     ks_recording_stats(recording)->lost_events));
}
