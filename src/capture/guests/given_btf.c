#include "capture/guests/given_btf.h"

void ks_guest_offer_btf(struct ks_guest *guest, const struct ks_btf_file *file)
{
	ks_guest_kernel_offer_btf(guest->kernel, file);
	if (file)
		ks_guest_code_refresh(guest->code);
}

void ks_guest_note_refused_btf(const struct ks_guest *guest, const struct ks_btf_file *file,
			       const char *name, struct ks_notes *notes)
{
	if (guest->kernel->btf_objection)
		ks_warn(notes, "%s is not used for %s: %s", file->path, name,
			guest->kernel->btf_objection);
}
