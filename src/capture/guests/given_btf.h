/* given_btf.h - the user's BTF, as it is offered to each guest. */
#pragma once
#include "capture/guests/guest.h"
#include "guest/kernel/btf_file.h"

/* @guest has just been opened. @file may be NULL, and must outlive the guest. */
void ks_guest_offer_btf(struct ks_guest *guest, const struct ks_btf_file *file);

/* Warns if the guest needs that file, but it does not fit. */
void ks_guest_note_refused_btf(const struct ks_guest *guest, const struct ks_btf_file *file,
			       const char *name, struct ks_notes *notes);
