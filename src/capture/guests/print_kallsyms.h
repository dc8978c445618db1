/* print_kallsyms.h - rebuilds a guest's /proc/kallsyms from its memory. */
#pragma once
#include <stdio.h>

#include "capture/guests/guest.h"
#include "machine/model/filter.h"

/* Opens the one running VM that @filter chooses. An empty filter will do if only one runs. */
KS_MUST_CHECK int ks_guest_open_chosen(const struct ks_filter *filter, struct ks_notes *notes,
				       struct ks_guest **out, struct ks_error *err);

/* Writes the symbols of the kernel and its modules. @notes is told if any are missing. */
void ks_guest_print_kallsyms(FILE *out, const struct ks_guest *guest, struct ks_notes *notes);
