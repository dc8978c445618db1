/* ram_image.h - a guest's RAM in a file, as a snapshot or a memory back end leaves it. */
#pragma once
#include "base/error.h"
#include "guest/memory/ram.h"

/* Fills @ram with one unplaced region. *@fd is a regular file, and must outlive it. */
KS_MUST_CHECK int ks_ram_of_image(int *fd, struct ks_ram *ram, struct ks_error *err);
