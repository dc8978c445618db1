/*
 * variables.h - finds the variables that kallsyms does not list, in the code that uses them.
 *
 * Each variable has a few functions that have used it since Linux 4.14, and a check of its content.
 * Of the addresses in those functions that pass the check, the one that most of them have counts.
 * With a tie, none does.
 */
#pragma once
#include "guest/kernel/kernel.h"

/* These return false if a variable stays unknown although the kernel has its functions. */

/* Finds what leads to the page tables, and the tables of the image. */
bool ks_guest_find_image_variables(struct ks_guest_kernel *kernel);
/* Finds the rest, whose checks need the page tables. */
bool ks_guest_find_variables(struct ks_guest_kernel *kernel);
