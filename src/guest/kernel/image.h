/* image.h - where a kernel's image lies in RAM, and the page tables that map it. */
#pragma once
#include "guest/kernel/kernel.h"

/*
 * Takes in kernel->symbols, and finds the image's offset if that can be told yet. Returns false if
 * the symbols describe no kernel that lies there.
 */
bool ks_guest_image_locate(struct ks_guest_kernel *kernel);

/* Gives unplaced RAM its addresses, and finds the page tables. Does only what is still to do. */
void ks_guest_image_map(struct ks_guest_kernel *kernel);
