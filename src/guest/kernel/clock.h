/*
 * clock.h - a guest kernel's count of timer ticks. A reboot leaves the old kernel in RAM, and only
 * this count shows that it no longer runs.
 */
#pragma once
#include "guest/kernel/kernel.h"

/* It grows while the kernel runs. It is 0 where it cannot be read. */
uint64_t ks_guest_ticks(const struct ks_guest_kernel *kernel);

/*
 * For a kernel that lists no variables: the gva of that count, from the code of the function that
 * returns it. It is 0 unless both are found where @image_offset would put them.
 */
uint64_t ks_guest_find_jiffies(const struct ks_guest_kernel *kernel, uint64_t image_offset);
